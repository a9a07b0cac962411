#pragma once

#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Gets every host to answer: bounded fan-out, retries with jitter, word of who is awaited, and the deadline.
class Startup {
 public:
  /// Attempts that run at once. A slow one stops counting, so that dead hosts cannot keep the others waiting.
  static constexpr std::size_t kFanOut = 64;
  static constexpr Seconds kSlowAttempt{1};
  /// Once one host has failed for good, the others get this long to show whether they fail too.
  static constexpr Seconds kAfterFailure{3};
  static constexpr Seconds kFirstProgressNotice{3};

  /// With `hear_everyone`, one host's failure does not shorten the wait for the others.
  Startup(const Placement& placement, Seconds timeout, bool hear_everyone, unsigned seed,
          std::size_t fan_out = kFanOut);

  /// Starts the attempts that are due.
  void advance(Seconds now, Actions& actions);
  Seconds next_deadline() const;

  void awaiting(int host, std::string cause);
  void answered(int host);
  void failed(int host, LinkFailure failure, Seconds now);

  /// Every host has answered, or there is no point in waiting longer.
  bool is_over(Seconds now) const;
  bool timed_out(Seconds now) const { return now >= timeout_; }
  /// Nothing for a host that has answered.
  std::optional<LinkFailure> failure_of(int host) const;

 private:
  enum class State : std::uint8_t { waiting, trying, answered, failed };
  struct Progress {
    State state = State::waiting;
    int attempts = 0;
    Seconds began{};
    std::string awaited;
    std::optional<LinkFailure> last_failure;
  };

  void say_who_is_awaited(Seconds now, Actions& actions);

  const Placement& placement_;
  Seconds timeout_;
  bool hear_everyone_;
  std::size_t fan_out_;
  std::minstd_rand jitter_;
  std::vector<Progress> hosts_;
  std::set<std::pair<Seconds, int>> due_;
  std::set<std::pair<Seconds, int>> fresh_attempts_;
  int unsettled_;  ///< Neither answered nor failed for good.
  int unheard_;    ///< Without the result of any attempt.
  Seconds first_failure_ = kNever;
  Seconds next_notice_ = kFirstProgressNotice;
};

}  // namespace hvdrun
