#pragma once

#include <optional>
#include <vector>

#include "launcher/supervisor/python_messages.hpp"
#include "launcher/supervisor/recovery/recovery_policy.hpp"
#include "launcher/supervisor/rendezvous/fences.hpp"
#include "launcher/supervisor/rendezvous/job_store.hpp"
#include "launcher/supervisor/stalls/stall_monitor.hpp"

namespace hvdrun {

/// One set of ranks, from its launch until it has finished or failed: serves its rendezvous, watches it, and finds out
/// why it failed. Hosts go by their index in the placement.
class Generation : NonMovable {
 public:
  /// The limits must outlive it.
  Generation(Placement placement, const Timeouts& limits, Seconds now) : context_(std::move(placement), limits, now) {}

  const Placement& placement() const { return context_.placement; }

  /// Call it before any other function for the same event.
  void set_time(Seconds now) { context_.now = now; }
  /// These throw ProtocolError.
  void on(int host, const wire::RankStarted& started);
  void on(int host, const wire::RankEnded& ended, Seconds at);
  void on(int host, const wire::RankAborted& aborted);
  void on(int host, const wire::Rejoining& rejoining);
  void on(int host, const wire::FenceEnter& entry);
  void on(int host, const wire::FetchRequest& request);
  void on(int host, const wire::FetchReply& reply);
  void on(int /*host*/, const protocol::StoreEntry& entry) { send(store_.put(entry)); }
  void on(int host, const protocol::StoreQuery& query) { send(store_.get(host, query)); }
  void on(int /*host*/, const wire::SessionOpened& opened) { announce(store_.opened(opened.session)); }
  void on(int host, const wire::Departure& departure);
  void on(int host, const wire::Output& output) const { context_.expect_own_rank(host, output.rank); }
  void on(int host, const wire::AgentKeepalive& keepalive) { stalls_.on(host, keepalive); }
  void on(int host, const wire::RankQueryReply& reply) { stalls_.on(host, reply); }
  void on(int host, const wire::StackReply& reply) { stalls_.on(host, reply); }
  void on(int host, const wire::MpiInitStarted& begun) { stalls_.on(host, begun); }
  void on(int host, const wire::UnknownHeartbeat& unknown) { stalls_.on(host, unknown); }
  void on(int host, const wire::PythonNotice& notice) { python_.on(host, notice); }
  void on(int host, const wire::TracebackQuery& query) { python_.on(host, query); }

  /// With `is_cause`, the lost host is blamed for the failures so far.
  void host_lost(int host, const LinkFailure& failure, bool is_cause = false);
  /// Once per keepalive. While a host is silent, it may turn out to be the cause of a failure.
  void review(bool some_host_is_silent);
  /// A ShowStatus follows.
  void ask_status() { stalls_.ask_status(); }
  /// A ShowStacks follows.
  void ask_stacks() { stalls_.ask_stacks(); }

  /// Takes every step that has become due, and returns what is to be done.
  Actions advance();
  Seconds next_deadline() const;

  bool has_running_ranks() const { return context_.ranks.any_running(); }
  bool has_failure() const { return context_.failures.any(); }
  bool has_finished_rank() const { return context_.failures.has_any_exited_zero(); }
  /// These two need a failure. The summary lacks `made_progress`.
  GenerationFailure failure_summary() const;
  /// The first failure was a rank's own, and the ranks that still run could yet fail in the same way.
  bool may_be_crashing() const { return context_.failures.first_kind() == Failures::Kind::own && has_running_ranks(); }
  /// No rank or host has been seen to fail by itself.
  bool may_be_network_fault() const {
    return context_.failures.first_kind() == Failures::Kind::follow_on ||
           context_.failures.first_kind() == Failures::Kind::detected;
  }
  std::vector<int> own_failures() const { return context_.failures.own_failures(); }
  bool waits_to_rejoin(int rank) const {
    return context_.ranks.is_running(rank) && context_.failures.has_given_up(rank);
  }
  /// The cause of its failure is as well known as it will be while the other ranks run.
  bool must_stop() const;
  bool is_healthy() const { return context_.is_healthy(); }
  /// The ranks that still run are being stopped. Says why, if it has failed.
  void stop();
  /// In place of stop(), when another generation is to follow. Returns the outcome on its failure, if it has failed.
  JobOutcome supersede();
  /// The host has not confirmed the end, so its ranks are not reported as stopped.
  void mark_unconfirmed(int host);
  /// The job's final outcome. It is `otherwise` if nothing had failed before stop().
  JobOutcome conclude(JobOutcome otherwise);

 private:
  using Stage = GenerationContext::Stage;

  /// Needs a failure.
  JobOutcome failure() const { return context_.failures.outcome(context_.ranks.frozen_ranks()); }
  std::vector<int> record_failure(const JobOutcome& outcome);
  void send(std::optional<action::Send> message);
  void announce(const std::vector<wire::Departure>& departures);

  GenerationContext context_;
  Fences fences_{context_.placement};
  JobStore store_;
  StallMonitor stalls_{context_};
  PythonMessages python_{context_};
  bool some_host_is_silent_ = false;
  bool failed_before_stop_ = false;
  std::vector<int> stopped_ranks_;
};

}  // namespace hvdrun
