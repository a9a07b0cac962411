#include "launcher/transport/link.hpp"

#include <fmt/core.h>

#include <system_error>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/transport/agent_bundle.hpp"
#include "launcher/transport/agent_command.hpp"
#include "launcher/transport/command_channel.hpp"
#include "launcher/transport/srun_command.hpp"
#include "launcher/transport/ssh/ssh_channel.hpp"
#include "launcher/transport/ssh/ssh_client.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kErrorBytesKept = 4096;

/// Whether an --rsh command has passed on one of OpenSSH's errors that a retry would not change.
bool is_refusal(std::string_view printed) {
  return contains_any(printed, {"Permission denied", "Host key verification failed", "Too many authentication failures",
                                "Bad configuration option"});
}

std::string awaited_from_client(const Route& route) {
  if (route.ssh.has_proxy()) return "no answer through the jump host or ProxyCommand";
  if (route.addresses.empty() || route.ssh.values.empty()) return "ssh has not started the agent";
  return no_answer_cause(route.addresses.front(), route.ssh.port()) +
         " Or else ssh waits for ssh-agent, a hardware key or a start-up file of the login shell";
}

}  // namespace

Link::Link(EventLoop& loop, ChildReaper& reaper, std::shared_ptr<const RoutePlanner> planner, Host host,
           Listener listener)
    : loop_(loop),
      reaper_(reaper),
      planner_(std::move(planner)),
      host_(std::move(host)),
      listener_(std::move(listener)),
      mailbox_(loop),
      runner_(std::make_shared<CommandRunner>()) {
  log_in();
}

void Link::log_in() {
  if (is_for_srun(planner_->options(), host_)) {
    mailbox_.post([this] { open(Transport::srun, {}); });
  } else {
    plan_route();
  }
}

Link::~Link() { runner_->cancel(); }

Link::Transport Link::transport_of(const Route& route) {
  if (route.local) return Transport::local;
  if (route.libssh) return Transport::libssh;
  return is_named_ssh(route.command.value().command) ? Transport::ssh_client : Transport::rsh;
}

void Link::plan_route() {
  mailbox_.post([this] {
    if (!closed_) listener_.awaiting("the DNS lookup of its name, or a Match exec in ssh_config, does not finish");
  });
  mailbox_.offload([this, routes = planner_, target = host_, runner = runner_]() -> Callback {
    try {
      return [this, route = routes->plan(target, *runner)] { open(transport_of(route), route); };
    } catch (const LoginError& error) {
      return [this, failure = error.failure()] { close(failure); };
    } catch (const std::system_error& error) {
      return [this, failure = LinkFailure{fmt::format("cannot run {}", error.what())}] { close(failure); };
    }
  });
}

void Link::send(SharedBytes frame) {
  if (!closed_) channel_->write(std::move(frame));
}

Channel::Listener Link::channel_listener() {
  return {.awaiting =
              [this](std::string cause) {
                if (!closed_) listener_.awaiting(std::move(cause));
              },
          .output = [this](std::string_view bytes) { on_output(bytes); },
          .errors = [this](std::string_view bytes) { on_errors(bytes); },
          .exited = [this](ExitStatus status) { on_exit(status); },
          .broke =
              [this](LinkFailure failure) {
                if (!is_channel_abandoned_) close(std::move(failure));
              }};
}

void Link::open(Transport transport, Route route) try {
  if (closed_) return;
  const LoginOptions& options = planner_->options();
  transport_ = transport;
  agent_path_ = transport == Transport::local ? local_agent_path() : remote_agent_path(options);
  channel_.reset();
  is_channel_abandoned_ = false;
  scanner_ = {};
  errors_.clear();
  const AgentCommand command =
      distrusts_host_agent_
          ? AgentCommand{kPosixShell, AgentBundle::get().install_script(true)}
          : agent_command(options, transport == Transport::libssh || transport == Transport::ssh_client);
  if (route.command) route.command->command.back() = command.line;
  switch (transport) {
    case Transport::local:
      return open_command({{agent_path_}, read_environment()}, "the agent has not started");
    case Transport::srun:
      open_command(srun_request(options, host_, command.line),
                   "srun has not started the agent; do other steps hold the node's memory?");
      break;
    case Transport::libssh:
      open_libssh(std::move(route), command.line);
      break;
    case Transport::ssh_client:
      client_settings_ = route.ssh;
      open_command(route.command.value(), awaited_from_client(route));
      break;
    case Transport::rsh:
      open_command(route.command.value(), options.rsh.front() + " has not started the agent");
      break;
  }
  channel_->write(share(command.script));
} catch (const std::system_error& error) {
  close({fmt::format("cannot run {}", error.what())});
}

void Link::open_libssh(Route route, const std::string& command) {
  // Kept only until the greeting: a thousand hosts need not each hold a copy of the environment.
  fallback_ = Route{.ssh = route.ssh, .addresses = route.addresses, .command = std::move(route.command)};
  const auto login_failed = [this](LinkFailure failure) {
    if (!fallback_.command) return close(std::move(failure));
    mailbox_.post([this] { open(Transport::ssh_client, std::move(fallback_)); });
  };
  channel_ = open_ssh_channel(loop_, std::move(route), command, channel_listener(), login_failed);
}

void Link::open_command(const SpawnRequest& request, const std::string& awaited) {
  channel_ = open_command_channel(loop_, reaper_, request, channel_listener());
  listener_.awaiting(awaited);
}

void Link::on_errors(std::string_view bytes) {
  append_keeping_last(errors_, bytes, kErrorBytesKept);
  if (transport_ == Transport::ssh_client && !greeted_ && warns_of_revoked_key(errors_)) {
    close(explain_ssh_failure(errors_, client_settings_));
  }
}

void Link::on_exit(ExitStatus status) {
  const bool is_of_remote_command = has_reached_shell_ || transport_ == Transport::libssh ||
                                    (transport_ == Transport::ssh_client && status.code != kSshFailed);
  if (is_channel_abandoned_ || (is_of_remote_command && try_own_agent())) return;
  if (!refusal_.empty()) return close({refusal_});
  if (closed_ || greeted_ || transport_ != Transport::srun) return close(explain_exit(status));
  const auto lines = split(trim(errors_), '\n');
  listener_.warn(fmt::format("srun {} before the agent on {} started{}; trying without it", status.describe(),
                             host_.name, lines.empty() ? "" : fmt::format(" ({})", printable(lines.front()))));
  plan_route();
}

void Link::on_output(std::string_view bytes) {
  if (closed_ || is_channel_abandoned_) return;
  if (!greeted_) {
    const auto greeting = scanner_.feed(bytes);
    for (const std::string& line : scanner_.take_setup_lines()) on_setup_line(line);
    if (greeting && !closed_) on_greeting(*greeting);
    if (!greeted_) return;
  }
  try {
    frames_.feed(bytes);
    while (!closed_) {
      const auto payload = frames_.next();
      if (!payload) break;
      listener_.received(wire::decode_for_driver(*payload));
    }
  } catch (const protocol::ProtocolError& error) {
    close({fmt::format("its agent's messages are garbled ({}); does something else write to the login's stdout?",
                       error.what())});
  }
}

void Link::on_setup_line(std::string_view line) try {
  has_reached_shell_ = true;
  const std::string_view word = line.substr(0, line.find(' '));
  const std::string_view rest = trim(line.substr(word.size()));
  if (word == "missing") {
    channel_->write(share(AgentBundle::get().install_script(false)));
  } else if (word == "send") {
    listener_.awaiting("the agent is still being copied to it; is the network slow?");
    channel_->write(AgentBundle::get().files().at(parse_number<std::size_t>(rest).value_or(SIZE_MAX)));
  } else if (word == "receiving") {
    if (!closed_) listener_.installing();
  } else if (word == "refused") {
    refusal_ = fmt::format("it has no agent of this version, and {}", printable(rest, 1000));
  }
} catch (const std::exception& error) {
  close({fmt::format("it has no agent of this version, and hvdrun cannot send its own: {}", error.what())});
}

bool Link::try_own_agent() {
  const bool is_ours_to_choose = transport_ != Transport::local && planner_->options().agent_path.empty();
  if (closed_ || greeted_ || !is_ours_to_choose || distrusts_host_agent_ || !refusal_.empty()) return false;
  distrusts_host_agent_ = true;
  is_channel_abandoned_ = true;
  log_in();
  return true;
}

void Link::on_greeting(const wire::Greeting& greeting) {
  if (greeting.protocol != wire::kProtocolVersion || greeting.version != version()) {
    if (try_own_agent()) return;
    return close(
        {fmt::format("the agent {} is version {} (protocol {}), but hvdrun is version {} (protocol {}). "
                     "Install the same version there, or leave --agent-path out",
                     agent_path_, printable(greeting.version), greeting.protocol, version(), wire::kProtocolVersion)});
  }
  greeted_ = true;
  errors_.clear();
  fallback_ = {};
  client_settings_ = {};
  listener_.greeted(transport_ == Transport::local);
}

LinkFailure Link::explain_exit(ExitStatus status) const {
  const std::vector<std::string>& rsh = planner_->options().rsh;
  const bool through_rsh = transport_ != Transport::local && !rsh.empty();
  if (transport_ == Transport::srun) return {"srun " + status.describe()};
  const bool client_failed = transport_ == Transport::ssh_client && status.code == kSshFailed;
  if (client_failed && !greeted_) return explain_ssh_failure(errors_, client_settings_);
  if (client_failed && !through_rsh) return {"the SSH connection was dropped", true};
  if (greeted_) return {fmt::format("{} {}", through_rsh ? rsh.front() : "its agent", status.describe())};
  if (contains_any(errors_, {"error while loading shared libraries"})) {
    return {fmt::format("the agent {} lacks a library", agent_path_)};
  }
  // csh exits 1 for a command that it cannot find.
  if (status.code == exit_status::kNotFound || status.code == exit_status::kNotExecutable ||
      contains_any(errors_, {agent_path_ + ": Command not found"})) {
    return {fmt::format("the agent {} is {}. Without --agent-path, hvdrun sends its own through /bin/sh", agent_path_,
                        status.code == exit_status::kNotExecutable ? "not executable" : "missing")};
  }
  if (transport_ == Transport::rsh) {
    return {fmt::format("{} {} before the agent started", rsh.front(), status.describe()), !is_refusal(errors_)};
  }
  return {fmt::format("the login shell or {} {} without a greeting", agent_path_, status.describe())};
}

void Link::close(LinkFailure failure) {
  if (closed_) return;
  closed_ = true;
  const std::string_view noise = greeted_ ? "" : std::string_view(scanner_.noise());
  failure.printed = fmt::format("{}\n{}", noise, errors_);
  listener_.closed(std::move(failure));
}

}  // namespace hvdrun
