#include "launcher/transport/link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/transport/agent_command.hpp"
#include "launcher/transport/command_channel.hpp"
#include "launcher/transport/srun_command.hpp"
#include "launcher/transport/ssh_channel.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kErrorBytesKept = 2048;

/// OpenSSH's words for what no further attempt will change.
bool is_refusal(std::string_view printed) {
  return contains_any(printed, {"Permission denied", "Host key verification failed", "Too many authentication failures",
                                "Bad configuration option"});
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
      through_srun_(is_for_srun(planner_->options(), host_)) {
  through_srun_ ? mailbox_.post([this] { open({}); }) : plan_route();
}

void Link::plan_route() {
  mailbox_.post([this] {
    if (!closed_) listener_.awaiting("the look-up of its name, or a Match exec in ssh_config, does not finish");
  });
  mailbox_.offload([this, routes = planner_, target = host_]() -> Callback {
    try {
      return [this, route = routes->plan(target)] { open(route); };
    } catch (const LoginError& error) {
      return [this, failure = error.failure()] { close(failure); };
    }
  });
}

void Link::send(SharedBytes frame) {
  if (!closed_) channel_->write(std::move(frame));
}

void Link::open(Route route) {
  if (closed_) return;
  Channel::Listener listener{
      .awaiting =
          [this](std::string cause) {
            if (!closed_) listener_.awaiting(std::move(cause));
          },
      .output = [this](std::string_view bytes) { on_output(bytes); },
      .errors = [this](std::string_view bytes) { append_keeping_last(errors_, bytes, kErrorBytesKept); },
      .exited = [this](ExitStatus status) { on_exit(status); },
      .broke = [this](LinkFailure failure) { close(std::move(failure)); }};
  const LoginOptions& options = planner_->options();
  local_ = route.local;
  agent_path_ = local_ ? local_agent_path() : remote_agent_path(options);
  const AgentCommand command = agent_command(agent_path_);
  try {
    if (local_) {
      channel_ = open_command_channel(loop_, reaper_, {{agent_path_}, read_environment()}, std::move(listener));
      return listener_.awaiting("the agent has not started");
    }
    if (through_srun_) {
      channel_ = open_command_channel(loop_, reaper_, srun_request(options, host_, agent_path_), std::move(listener));
      return listener_.awaiting("srun has not started the agent; do other steps hold the node's memory?");
    }
    if (options.rsh.empty()) {
      channel_ = open_ssh_channel(loop_, reaper_, std::move(route), options, command.word, std::move(listener));
    } else {
      channel_ = open_command_channel(loop_, reaper_, rsh_request(options, host_, command.word), std::move(listener));
      listener_.awaiting(fmt::format("{} has not started the agent", options.rsh.front()));
    }
    channel_->write(share(command.script));
  } catch (const std::system_error& error) {
    close({fmt::format("cannot run {}", error.what())});
  }
}

void Link::on_exit(ExitStatus status) {
  if (closed_ || greeted_ || !std::exchange(through_srun_, false)) return close(explain_exit(status));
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
  listener_.greeted(local_);
}

LinkFailure Link::explain_exit(ExitStatus status) const {
  const std::vector<std::string>& rsh = planner_->options().rsh;
  const bool through_rsh = !local_ && !rsh.empty();
  if (through_srun_) return {"srun " + status.describe()};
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
  if (through_rsh) return {fmt::format("{} {} before the agent started", rsh.front(), status.describe()), true};
  return {fmt::format("the login shell or {} {} without a greeting", agent_path_, status.describe())};
}

void Link::close(LinkFailure failure) {
  if (std::exchange(closed_, true)) return;
  const std::string_view noise = greeted_ ? "" : std::string_view(scanner_.noise());
  failure.printed = fmt::format("{}\n{}", noise, errors_);
  failure.may_pass &= !is_refusal(errors_);
  listener_.closed(std::move(failure));
}

}  // namespace hvdrun
