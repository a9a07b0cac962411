#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "launcher/transport/channel.hpp"
#include "launcher/transport/ssh/route.hpp"
#include "launcher/wire/greeting.hpp"
#include "launcher/wire/messages.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {

/// One attempt to start a host's agent, and then the messages to and from it.
///
/// Without --agent-path, a host that lacks the agent is sent one. If the agent that a host has turns out to be
/// unusable, the link logs in once more, and passes it over.
class Link : NonMovable {
 public:
  /// Called on the loop, never from the constructor. None may destroy the link, and none follows `closed`.
  struct Listener {
    std::function<void(std::string cause)> awaiting;
    Callback installing;  ///< More of the agent's copy has reached the host.
    std::function<void(bool local)> greeted;
    std::function<void(wire::ToDriver)> received;
    std::function<void(LinkFailure)> closed;
    std::function<void(std::string)> warn;
  };

  Link(EventLoop& loop, ChildReaper& reaper, std::shared_ptr<const RoutePlanner> planner, Host host, Listener listener);
  ~Link();

  bool is_greeted() const { return greeted_; }
  /// Only after the greeting.
  void send(SharedBytes frame);
  /// No further call of the listener. Unlike destruction, this is safe from within one.
  void mute() { closed_ = true; }

 private:
  enum class Transport : std::uint8_t { local, srun, libssh, ssh_client, rsh };

  static Transport transport_of(const Route& route);
  void log_in();
  void plan_route();
  void open(Transport transport, Route route);
  void open_libssh(Route route, const std::string& command);
  void open_command(const SpawnRequest& request, const std::string& awaited);
  Channel::Listener channel_listener();
  void on_errors(std::string_view bytes);
  void on_exit(ExitStatus status);
  void on_output(std::string_view bytes);
  void on_setup_line(std::string_view line);
  /// Logs in again to use hvdrun's own agent, if that may help.
  bool try_own_agent();
  void on_greeting(const wire::Greeting& greeting);
  LinkFailure explain_exit(ExitStatus status) const;
  void close(LinkFailure failure);

  EventLoop& loop_;
  ChildReaper& reaper_;
  std::shared_ptr<const RoutePlanner> planner_;
  Host host_;
  Listener listener_;
  Mailbox mailbox_;
  std::shared_ptr<CommandRunner> runner_;

  std::string agent_path_;
  Route fallback_;               ///< Through OpenSSH's client, while libssh is logging in.
  SshSettings client_settings_;  ///< While that client is logging in.
  Transport transport_ = Transport::libssh;
  bool has_reached_shell_ = false;
  bool distrusts_host_agent_ = false;
  bool is_channel_abandoned_ = false;  ///< Until the next login has opened another.
  bool greeted_ = false;
  bool closed_ = false;
  wire::GreetingScanner scanner_;
  protocol::FrameReader frames_;
  std::string errors_;
  std::string refusal_;  ///< Why the host takes no copy of the agent. Its stderr may still be on the way.
  std::unique_ptr<Channel> channel_;
};

}  // namespace hvdrun
