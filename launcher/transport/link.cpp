#include "launcher/transport/link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/transport/agent_command.hpp"
#include "launcher/transport/command_channel.hpp"
#include "launcher/transport/srun_command.hpp"
#include "launcher/transport/ssh/login_error.hpp"
#include "launcher/transport/ssh/ssh_channel.hpp"
#include "launcher/transport/ssh/ssh_client.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kErrorBytesKept = 4096;

/// OpenSSH's words for what no further attempt will change, from an --rsh command that calls it.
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
      runner_(std::make_shared<CommandRunner>()),
      through_srun_(is_for_srun(planner_->options(), host_)) {
  through_srun_ ? mailbox_.post([this] { open({}); }) : plan_route();
}

Link::~Link() { runner_->cancel(); }

void Link::plan_route() {
  mailbox_.post([this] {
    if (!closed_) listener_.awaiting("the look-up of its name, or a Match exec in ssh_config, does not finish");
  });
  mailbox_.offload([this, routes = planner_, target = host_, runner = runner_]() -> Callback {
    try {
      return [this, route = routes->plan(target, *runner)] { open(route); };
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
          .broke = [this](LinkFailure failure) { close(std::move(failure)); }};
}

void Link::open(Route route) {
  if (closed_) return;
  const LoginOptions& options = planner_->options();
  local_ = route.local;
  agent_path_ = local_ ? local_agent_path() : remote_agent_path(options);
  try {
    if (local_) {
      channel_ = open_command_channel(loop_, reaper_, {{agent_path_}, read_environment()}, channel_listener());
      return listener_.awaiting("the agent has not started");
    }
    if (through_srun_) {
      channel_ = open_command_channel(loop_, reaper_, srun_request(options, host_, agent_path_), channel_listener());
      return listener_.awaiting("srun has not started the agent; do other steps hold the node's memory?");
    }
    route.libssh ? open_libssh(std::move(route)) : open_command(route);
    channel_->write(share(agent_command(agent_path_).script));
  } catch (const std::system_error& error) {
    close({fmt::format("cannot run {}", error.what())});
  }
}

void Link::open_libssh(Route route) {
  // Kept only until the greeting: a thousand hosts need not each hold a copy of the environment.
  if (route.command)
    fallback_ = Route{.ssh = route.ssh, .addresses = route.addresses, .command = std::move(route.command)};
  const auto not_logged_in = [this](LinkFailure failure) {
    if (!fallback_) return close(std::move(failure));
    mailbox_.post([this] { open(std::exchange(fallback_, std::nullopt).value()); });
  };
  channel_ =
      open_ssh_channel(loop_, std::move(route), agent_command(agent_path_).word, channel_listener(), not_logged_in);
}

void Link::open_command(const Route& route) {
  const SpawnRequest& request = route.command.value();
  through_client_ = is_named_ssh(request.command);
  client_settings_ = route.ssh;
  channel_ = open_command_channel(loop_, reaper_, request, channel_listener());
  listener_.awaiting(through_client_ ? awaited_from_client(route)
                                     : fmt::format("{} has not started the agent", request.command.front()));
}

void Link::on_errors(std::string_view bytes) {
  append_keeping_last(errors_, bytes, kErrorBytesKept);
  if (through_client_ && !greeted_ && warns_of_revoked_key(errors_))
    close(explain_ssh_failure(errors_, client_settings_));
}

void Link::on_exit(ExitStatus status) {
  if (closed_ || greeted_ || !through_srun_) return close(explain_exit(status));
  through_srun_ = false;
  const auto lines = split(trim(errors_), '\n');
  listener_.warn(fmt::format("srun {} before the agent on {} started{}; trying without it", status.describe(),
                             host_.name, lines.empty() ? "" : fmt::format(" ({})", printable(lines.front()))));
  errors_.clear();
  plan_route();
}

void Link::on_output(std::string_view bytes) {
  if (closed_) return;
  if (!greeted_) {
    const auto greeting = scanner_.feed(bytes);
    if (!greeting) return;
    on_greeting(*greeting);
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

void Link::on_greeting(const wire::Greeting& greeting) {
  if (greeting.protocol != wire::kProtocolVersion || greeting.version != version()) {
    return close(
        {fmt::format("the agent {} is version {} (protocol {}), but hvdrun is version {} (protocol {}). "
                     "Install the same version on every host, or name it with --agent-path",
                     agent_path_, printable(greeting.version), greeting.protocol, version(), wire::kProtocolVersion)});
  }
  greeted_ = true;
  errors_.clear();
  fallback_.reset();
  client_settings_ = {};
  listener_.greeted(local_);
}

LinkFailure Link::explain_exit(ExitStatus status) const {
  const std::vector<std::string>& rsh = planner_->options().rsh;
  const bool through_rsh = !local_ && !rsh.empty();
  if (through_srun_) return {"srun " + status.describe()};
  const bool client_failed = through_client_ && status.code == kSshFailed;
  if (client_failed && !greeted_) return explain_ssh_failure(errors_, client_settings_);
  if (client_failed && !through_rsh) return {"the SSH connection was dropped", true};
  if (greeted_) return {fmt::format("{} {}", through_rsh ? rsh.front() : "its agent", status.describe())};
  if (contains_any(errors_, {"error while loading shared libraries"})) {
    return {fmt::format("the agent {} lacks a library", agent_path_)};
  }
  // csh exits 1 for a command that it cannot find.
  if (status.code == exit_status::kNotFound || status.code == exit_status::kNotExecutable ||
      contains_any(errors_, {agent_path_ + ": Command not found"})) {
    return {fmt::format("the agent {} is {}. Install hvdrun there under the same path, or use --agent-path",
                        agent_path_, status.code == exit_status::kNotExecutable ? "not executable" : "missing")};
  }
  if (through_rsh && !through_client_) {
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
