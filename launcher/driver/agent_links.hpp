#pragma once

#include <array>
#include <memory>
#include <vector>

#include "launcher/driver/output/credits.hpp"
#include "launcher/transport/link.hpp"

namespace hvdrun {

/// The driver's links to the agents, by the job's host index, and the flow control on each.
class AgentLinks : NonMovable {
 public:
  /// `window` is the one that each agent begins with.
  AgentLinks(EventLoop& loop, ChildReaper& reaper, LoginOptions login, std::uint32_t window);

  void connect(int index, const Host& host, Link::Listener listener);
  /// May be called from one of the link's own callbacks. None follows.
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

  EventLoop& loop_;
  ChildReaper& reaper_;
  Mailbox mailbox_;
  std::shared_ptr<const RoutePlanner> planner_;
  std::uint32_t window_;
  std::vector<std::shared_ptr<Entry>> entries_;  ///< Credit that comes late must not go to a host's next link.
  int count_ = 0;
  std::vector<std::unique_ptr<Link>> closed_;
};

}  // namespace hvdrun
