#pragma once

#include <optional>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/host_query.hpp"
#include "launcher/supervisor/recovery/failures.hpp"
#include "launcher/supervisor/recovery/recovery_policy.hpp"
#include "launcher/supervisor/rendezvous/fences.hpp"
#include "launcher/supervisor/rendezvous/job_store.hpp"
#include "launcher/supervisor/rendezvous/mpi_init_tracker.hpp"
#include "launcher/supervisor/stalls/stack_collector.hpp"
#include "launcher/supervisor/stalls/transfer_check.hpp"
#include "launcher/supervisor/stalls/watchdog.hpp"

namespace hvdrun {

/// One set of ranks, from its launch until it has finished or failed: serves its rendezvous, watches it, and finds out
/// why it failed. Hosts go by their index in the placement.
class Generation : NonMovable {
 public:
  /// An agent samples the ranks' CPU time for a part of this.
  static constexpr Seconds kSurveyTime{0.7};

  /// The limits must outlive it.
  Generation(Placement placement, const Limits& limits, Seconds now);

  const Placement& placement() const { return placement_; }

  /// Before anything else that happens at this time.
  void set_time(Seconds now) { now_ = now; }
  /// These throw ProtocolError.
  void on(int host, const wire::RankStarted& started);
  void on(int host, const wire::RankEnded& ended, Seconds at);
  void on(int host, const wire::RankAborted& aborted);
  void on(int host, const wire::MpiBegun& begun);
  void on(int host, const wire::UnknownHeartbeat& unknown);
  void on(int host, const wire::Rejoining& rejoining);
  void on(int host, const wire::FenceEnter& entry);
  void on(int host, const wire::FetchRequest& request);
  void on(int host, const wire::FetchReply& reply);
  void on(int /*host*/, const protocol::StoreEntry& entry) { send(sessions_.put(entry)); }
  void on(int host, const protocol::StoreQuery& query) { send(sessions_.get(host, query)); }
  void on(int /*host*/, const wire::SessionOpened& opened) { announce(sessions_.opened(opened.session)); }
  void on(int host, const wire::Departure& departure);
  void on(int host, const wire::AgentKeepalive& keepalive);
  void on(int host, const wire::SurveyReply& reply);
  void on(int host, const wire::StackReply& reply);
  void on(int host, const wire::Output& output) const { expect_own_rank(host, output.rank); }

  /// With `is_cause`, it explains the failures so far.
  void host_lost(int host, const LinkFailure& failure, bool is_cause = false);
  /// Once per keepalive. While a host is silent, it may turn out to be the cause of a failure.
  void review(bool some_host_is_silent);
  /// A ShowStatus follows.
  void ask_status();

  /// Takes every step that has become due, and returns what is to be done.
  Actions advance();
  Seconds next_deadline() const;

  bool has_running_ranks() const { return ranks_.any_running(); }
  bool has_failure() const { return failures_.any(); }
  bool has_finished_rank() const { return failures_.has_any_exited_well(); }
  /// These two need a failure. The summary lacks `made_progress`.
  GenerationFailure failure_summary() const;
  /// It began with a rank's own, and the ranks that still run could yet fail likewise.
  bool may_be_crashing() const { return failures_.first_kind() == Failures::Kind::own && has_running_ranks(); }
  /// No rank or host has been seen to fail by itself.
  bool may_be_network_fault() const {
    return failures_.first_kind() == Failures::Kind::follow_on || failures_.first_kind() == Failures::Kind::judged;
  }
  std::vector<int> own_failures() const { return failures_.own_failures(); }
  bool waits_to_rejoin(int rank) const { return ranks_.is_running(rank) && failures_.has_given_up(rank); }
  /// The cause of its failure is as well known as it will be while the other ranks run.
  bool must_stop() const;
  /// The ranks that still run are being stopped. Says why, if it has failed.
  void stop();
  /// In place of stop(), when another generation is to follow. Returns the outcome on its failure, if it has failed.
  JobOutcome supersede();
  /// A host that may not have stopped its ranks.
  void doubt(int host);
  /// Once all is over. `otherwise` stands if nothing had failed before stop().
  JobOutcome conclude(JobOutcome otherwise);

 private:
  void begin_survey();
  Seconds survey_due() const { return std::min({watchdog_.survey_due(), transfers_.survey_due(), step_check_at_}); }
  void conclude_survey();
  void warn_of_idle_limits(const RankViews& views);
  void record_breach();
  void judge_stacks(const std::vector<wire::RankStack>& stacks);
  std::vector<int> record_failure(const JobOutcome& outcome);
  bool is_watching() const { return !stopping_ && !failures_.any(); }

  void expect_own_rank(int host, int rank) const;
  void send(std::optional<action::Send> message);
  void announce(const std::vector<wire::Departure>& departures);
  void say(action::Severity severity, std::string text);

  Placement placement_;
  const Limits& limits_;
  Seconds now_;
  Seconds began_;
  Seconds step_check_at_;
  Actions actions_;

  Fences fences_{placement_};
  JobStore sessions_;
  MpiInitTracker mpi_{placement_};
  Watchdog watchdog_;
  TransferCheck transfers_;
  Failures failures_{placement_};

  RankStates ranks_{placement_};
  bool some_host_is_silent_ = false;
  bool warned_of_heartbeat_ = false;
  bool has_marked_steps_ = false;

  HostQuery survey_;
  RankViews views_;
  bool status_asked_ = false;
  StackCollector stacks_{placement_, ranks_};
  bool limit_reached_ = false;
  std::optional<Breach>
      breach_;  ///< Until it is on record, which waits for the stacks if only they can tell the culprits.

  bool stopping_ = false;
  bool is_superseded_ = false;
  bool failed_before_stop_ = false;
  std::vector<int> stopped_ranks_;
};

}  // namespace hvdrun
