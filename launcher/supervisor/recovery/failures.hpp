#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Tells the real first failure from those that follow from it, whatever the order in which they are reported.
///
/// A rank that lost a peer in libhvd, failed in a PyTorch collective, or whose stderr ends in a connection error, is a
/// follow-on failure. Of the others, the earliest counts, by the hosts' own clocks.
class Failures {
 public:
  /// How long to wait for the root cause while there are only follow-on failures. That rank may be printing a
  /// traceback.
  static constexpr Seconds kTimeout{2.5};
  /// SIGKILL and a lost host follow from no other failure, but a peer can be quicker to notice them than hvdrun is.
  static constexpr Seconds kHeadStart{0.25};

  enum class Kind : std::uint8_t {
    own,  ///< A rank's exit status, or its crash.
    killed,
    lost_host,
    detected,  ///< By hvdrun, such as a stall.
    follow_on
  };

  explicit Failures(const Placement& placement) : placement_(placement) {}

  /// Every end of a rank, good or bad.
  void rank_ended(const wire::RankEnded& ended, Seconds at);
  void rank_aborted(const wire::RankAborted& aborted, Seconds at);
  /// The rank has left its libhvd session, or exited.
  void rank_departed(int rank);
  /// The outcome's culprits are the ranks that have failed.
  void add(JobOutcome outcome, Seconds at, Kind kind);
  /// The rank is alive, but has lost its connections to its peers.
  void rank_gave_up(int rank, Seconds at);

  bool has_given_up(int rank) const { return given_up_.contains(rank); }

  void revise_first(JobOutcome outcome) { incidents_.at(first_).outcome = std::move(outcome); }

  /// What led to the follow-on failures, if no rank's own failure did.
  void set_cause(std::optional<JobOutcome> cause) { cause_ = std::move(cause); }
  /// Makes the latest failure the cause of all the others.
  void blame_latest() {
    first_ = incidents_.size() - 1;
    incidents_.back().at = -kNever;
  }

  bool any() const { return !incidents_.empty(); }
  /// Until when it is worth waiting for the cause, before the other ranks are stopped.
  Seconds settled_at() const;
  Kind first_kind() const { return first().kind; }
  std::size_t count(Kind kind) const;
  bool has_any_exited_zero() const { return has_any_exited_zero_; }
  /// Ascending.
  std::vector<int> failed_ranks() const;
  /// The ranks that failed or were killed, without follow-on failures.
  std::vector<int> own_failures() const;

  /// Needs any(). `frozen` are the ranks that are known to be stopped. The report's last line names the cause.
  JobOutcome outcome(const std::vector<int>& frozen) const;
  /// For a job that succeeds although some rank lost a peer.
  std::optional<std::string> survived_loss() const;

 private:
  struct Incident {
    JobOutcome outcome;
    Seconds at;
    Kind kind = Kind::own;

    bool follows_on() const { return kind == Kind::follow_on; }
  };

  const Incident& first() const;
  /// Follows the chain of lost peers from `rank` to the rank that left first.
  std::optional<int> origin_of_loss(int rank) const;
  std::string describe_early_exit(int leaver, int waiter) const;

  const Placement& placement_;
  std::vector<Incident> incidents_;
  std::size_t first_ = 0;
  std::map<int, protocol::PeerLoss> losses_;  ///< By the rank that suffered it.
  std::vector<bool> exited_zero_ = std::vector<bool>(placement_.rank_count());
  std::set<int> given_up_;
  bool has_any_exited_zero_ = false;
  std::optional<int> first_departed_;
  std::optional<JobOutcome> cause_;
};

}  // namespace hvdrun
