#pragma once

#include <optional>
#include <string>

#include "launcher/base/recovery_rules.hpp"

namespace hvdrun {

/// What is known of a generation's failure.
struct GenerationFailure {
  int status = 0;
  bool is_lost_host = false;
  bool every_rank_failed = false;  ///< And none as a follow-on failure.
  bool some_rank_finished = false;
  bool made_progress = false;
  bool is_fault_of_new_hosts = false;  ///< The job has run well without the hosts on which it failed, and can again.
};

/// Decides what follows a failure, and keeps the counts that the limits apply to.
///
/// An elastic job resizes, without the culprits, unless the fault seems to be the program's: every rank has failed, or
/// failures keep coming without progress. That, like any failure of another job, takes one of the restarts.
class RecoveryPolicy {
 public:
  static constexpr int kCrashLoop = 5;

  struct Decision {
    enum class Kind : std::uint8_t { resize, restart, give_up } kind = Kind::give_up;
    Seconds delay{};            ///< Before ranks are started anew.
    std::string why;            ///< The reason for giving up, where the user might expect a recovery.
    std::optional<int> status;  ///< In place of the failure's own.
  };

  explicit RecoveryPolicy(const RecoveryRules& rules) : rules_(rules) {}

  Decision decide_after_failure(const GenerationFailure& summary);
  bool is_no_restart_status(int status) const;

  bool may_resize() const { return !rules_.reset_limit || resets_ < *rules_.reset_limit; }
  /// For a change of the hosts. Gives up past the limit.
  Decision resize();
  int restarts() const { return restarts_; }

 private:
  const RecoveryRules& rules_;
  int resets_ = 0;
  int restarts_ = 0;
  int failures_in_a_row_ = 0;
  int restarts_in_a_row_ = 0;
};

}  // namespace hvdrun
