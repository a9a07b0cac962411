#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "launcher/driver/output/credits.hpp"
#include "launcher/transport/link.hpp"

namespace hvdrun {

/// The driver's links to the agents, by the job's host index, and the flow control on each.
class AgentLinks : NonMovable {
 public:
  /// `window` is each agent's initial flow-control window, in bytes.
  AgentLinks(EventLoop& loop, ChildReaper& reaper, LoginOptions login, std::uint32_t window);

  void connect(int index, const Host& host, Link::Listener listener);
  /// May be called from one of the link's own callbacks. No further callback follows.
  void disconnect(int host);

  /// Does nothing before the agent's greeting, or once the link is gone.
  void send(int host, const SharedBytes& frame);
  void send(int host, const wire::ToAgent& message) { send(host, share(wire::frame_for_agent(message))); }

  /// These return what to call once the message has been written, so that the agent may send more.
  Callback credit_for(int host, const wire::Output& output);
  Callback credit_for(int host, const wire::TraceChunk& chunk);

 private:
  struct Entry {
    std::unique_ptr<Link> link;
    std::array<CreditWindow, 2> output;  ///< By stream.
    CreditWindow spans;
  };

  int count() const { return static_cast<int>(entries_.size()); }

  EventLoop& loop_;
  ChildReaper& reaper_;
  Mailbox mailbox_;
  std::shared_ptr<const RoutePlanner> planner_;
  std::uint32_t window_;
  /// Pending credit holds a weak pointer, so that it never goes to a host's next link.
  std::unordered_map<int, std::shared_ptr<Entry>> entries_;
  std::vector<std::unique_ptr<Link>> closed_;
};

}  // namespace hvdrun
