#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/phases/transition.hpp"

namespace hvdrun {

/// Until every host's agent has answered: logs in with a bounded fan-out, retries with jitter, and reports the hosts
/// that take long. An elastic job has no such phase.
class ConnectingPhase {
 public:
  /// A slower attempt no longer counts against the fan-out, so that dead hosts cannot keep the others waiting.
  static constexpr Seconds kSlowAttempt{1};
  /// Once one host has failed for good, the others get this long to show whether they fail too.
  static constexpr Seconds kAfterFailure{3};
  static constexpr Seconds kFirstProgressNotice{3};

  explicit ConnectingPhase(JobContext& job);

  Transition advance();
  Seconds next_deadline() const;

  void awaiting(int host, std::string cause) { logins_[host].awaited = std::move(cause); }
  /// The driver reports that progress itself.
  void copying() { next_notice_ = std::max(next_notice_, job_.now + kFirstProgressNotice); }
  void answered(int host, const wire::HostReport& report);
  void host_failed(int host, const LinkFailure& failure);

 private:
  enum class State : std::uint8_t { waiting, trying, answered, failed };
  struct Login {
    State state = State::waiting;
    int attempts = 0;
    Seconds began{};
    std::string awaited;
    std::optional<LinkFailure> last_failure;
  };

  void attempt_failed(int host, const LinkFailure& failure);
  /// Every host has answered, or there is no point in waiting longer.
  bool is_over() const;
  bool timed_out() const { return job_.now >= job_.start_deadline; }
  /// Nothing for a host that has answered.
  std::optional<LinkFailure> failure_of(int host) const;
  void log_awaited_hosts();
  Transition conclude();

  JobContext& job_;
  std::minstd_rand jitter_{job_.plan.seed};
  std::vector<Login> logins_;                  ///< By host.
  std::set<std::pair<Seconds, int>> due_;      ///< When to try which host.
  std::set<std::pair<Seconds, int>> running_;  ///< The attempts that count against the fan-out, by their start.
  int unfinished_ = job_.hosts.size();         ///< Hosts that have neither answered nor failed for good.
  int without_result_ = job_.hosts.size();     ///< Hosts whose first attempt has not ended.
  Seconds first_failure_ = kNever;
  Seconds next_notice_ = kFirstProgressNotice;
};

}  // namespace hvdrun
