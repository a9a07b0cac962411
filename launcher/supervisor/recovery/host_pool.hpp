#pragma once

#include <map>
#include <optional>
#include <random>

#include "launcher/supervisor/recovery/worker_table.hpp"
#include "launcher/supervisor/startup/admission.hpp"

namespace hvdrun {

/// For a job that can recover: keeps the listed hosts connected and ready, and tracks the cooldowns of their slots.
///
///   absent       it is listed, cooled down, and its old link has closed    connecting
///   connecting   its agent has found nothing wrong                        answered
///   answered     an admission has found it an address                     ready
///   any          it fails, or is neither listed nor needed                absent
class HostPool : NonMovable {
 public:
  /// A host that takes longer to join is not waited for.
  static constexpr Seconds kSettlingTime{1};

  HostPool(JobContext& job, WorkerTable& workers);

  /// Marks all hosts as ready, after the connecting and probing phases.
  void assume_ready();
  /// New hosts are added to the table.
  void list(const std::vector<Host>& hosts);

  void awaiting(int host, std::string cause) { states_[host].awaited = std::move(cause); }
  /// --start-timeout begins anew for this login, also where the copy no longer counts for the start as a whole.
  void copying(int host) { states_[host].last_progress = job_.now; }
  void answered(int host);
  /// Its slots cannot be used any more, and it is dropped once it has neither workers nor the state.
  void leaving(int host);
  void probes_open(int host, std::uint16_t port);
  void record(int from, const wire::ProbeResult& result);
  /// The host's workers are lost with it. With `had_ranks`, the caller tells the user.
  void failed(int host, const LinkFailure& failure, bool had_ranks);
  /// Cools down one slot for each entry of `hosts`.
  void cool_down_slots(const std::vector<int>& hosts);
  void end_slot_cooldowns();

  /// Connects, admits and drops hosts. A PathCheck uses the same probes as an admission, so `may_admit` is false during
  /// one, and abandon_admission() comes before it.
  void advance(bool may_admit);
  void abandon_admission();
  Seconds next_deadline() const { return next_deadline_; }

  /// The slots that can be used now.
  HostShares usable_slots() const;
  /// The listed hosts' slots. `only_retryable` leaves out hosts that have failed for good. A host that has yet to
  /// count its slots is taken to have enough.
  int listed_slots(bool only_retryable = false) const;
  bool is_listed(int host) const { return states_[host].is_listed; }
  bool is_leaving(int host) const { return states_[host].leave_by != kNever; }
  /// A leaving host cannot wait for the ranks' next commit any longer.
  bool is_leave_overdue() const;
  /// Some hosts are about to become ready.
  bool is_settling() const;
  /// For a listed host that is not ready.
  std::optional<LinkFailure> failure_of(int host) const;
  /// Why listed slots cannot be used, in a line.
  std::string unusable_reasons() const;

 private:
  enum class Stage : std::uint8_t { absent, connecting, answered, ready };
  /// What the admissions have shown since the host connected.
  struct ProbeHistory {
    bool is_proven = false;     ///< Its address has been reached from another machine.
    bool probes_alone = false;  ///< It has been in an admission that failed, which may have been another's fault.
    bool was_blamed = false;    ///< A path to it was broken.
  };
  struct HostState {
    Stage stage = Stage::absent;
    bool is_listed = true;
    Seconds leave_by = kNever;
    ProbeHistory probing;
    Seconds next_attempt{};
    Seconds attempt_began{};
    Seconds last_progress{};
    int failed_attempts = 0;
    int cooldowns = 0;  ///< Recent ones. Each doubles the next.
    Seconds last_cooldown{};
    std::vector<Seconds> slot_cooldowns;  ///< When each ends.
    std::string awaited;
    std::optional<LinkFailure> failure;
  };

  Seconds next_cooldown(HostState& state);
  /// Logins slow each other down, so none is given up while other hosts make progress.
  Seconds login_deadline(const HostState& state) const;
  void find_next_deadline();
  void connect_due_hosts();
  void begin_admission();
  void conclude_admission(const NetworkChoice::Outcome& outcome);
  void drop(int host);
  std::vector<int> hosts_at(Stage stage) const;

  JobContext& job_;
  WorkerTable& workers_;
  std::minstd_rand jitter_;
  std::vector<HostState> states_;
  std::map<std::string, int> by_identity_;
  std::optional<Admission> admission_;
  Seconds next_deadline_ = kNever;
};

}  // namespace hvdrun
