#pragma once

#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/host_links.hpp"
#include "launcher/supervisor/host_table.hpp"
#include "launcher/supervisor/job_plan.hpp"

namespace hvdrun {

/// What every phase of a job shares: the plan, the time, the hosts and their links, and the actions decided so far.
class JobContext : NonMovable {
 public:
  explicit JobContext(const JobPlan& job_plan);

  /// For the actions that have no function of their own below.
  void add(Action action) { actions_.push_back(std::move(action)); }
  /// Leaves out the hosts whose links are not open.
  void send(std::vector<int> to, wire::ToAgent message);
  void send_to_all(wire::ToAgent message) { send(links.with(LinkState::open), std::move(message)); }
  void connect(int host);
  void disconnect(int host);
  void log(action::Severity severity, std::string text) {
    actions_.emplace_back(action::Log{severity, std::move(text)});
  }

  Actions take_actions() { return std::exchange(actions_, {}); }

  const JobPlan& plan;
  RecoveryRules recovery = plan.recovery;       ///< Sized anew as hosts count their slots, until the first launch.
  Seconds start_deadline = plan.start_timeout;  ///< Later while hosts answer, or copies to them make progress.
  bool has_checkpoint = plan.checkpointed_commits.has_value();
  Seconds now{};
  HostTable hosts;
  HostLinks links;

 private:
  Actions actions_;
};

}  // namespace hvdrun
