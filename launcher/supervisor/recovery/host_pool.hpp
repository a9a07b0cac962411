#pragma once

#include <map>
#include <optional>
#include <random>

#include "launcher/supervisor/host_links.hpp"
#include "launcher/supervisor/job_plan.hpp"
#include "launcher/supervisor/recovery/worker_table.hpp"
#include "launcher/supervisor/startup/admission.hpp"
#include "launcher/supervisor/startup/path_check.hpp"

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

  HostPool(const JobPlan& plan, HostTable& table, const HostLinks& links);

  /// After a start that was made without it.
  void assume_ready();
  /// New hosts are added to the table.
  void list(const std::vector<Host>& hosts, Actions& actions);

  void awaiting(int host, std::string cause) { host_states_[host].awaited = std::move(cause); }
  void answered(int host);
  void probes_open(int host, std::uint16_t port);
  void record(int from, const wire::ProbeResult& result, Seconds now);
  /// With `had_ranks`, the caller tells the user.
  void failed(int host, const LinkFailure& failure, bool had_ranks, Seconds now, Actions& actions);
  /// One for each time that a host is named.
  void cool_down_slots(const std::vector<int>& hosts, Seconds now, Actions& actions);
  void end_slot_cooldowns();
  /// Call it until it has the outcome. No host is admitted meanwhile, since that needs the same probes.
  std::optional<std::vector<PathCheck::CutOff>> check_paths(const std::vector<int>& hosts, Seconds now,
                                                            Actions& actions);

  /// `needed` hosts stay connected although they are not listed.
  void advance(const std::set<int>& needed, Seconds now, Actions& actions);
  Seconds next_deadline() const {
    return std::min(next_deadline_, path_check_ ? path_check_->next_deadline() : kNever);
  }

  /// The slots that can be used now.
  HostShares offers() const;
  /// Those of the listed hosts; with `hopeful`, without hosts that have failed in a way that will not pass.
  int listed_slots(bool hopeful = false) const;
  bool is_listed(int host) const { return host_states_[host].is_listed; }
  /// More are about to be.
  bool is_settling(Seconds now) const;
  /// For a listed host that is not ready.
  std::optional<LinkFailure> failure_of(int host) const;
  /// Why listed slots cannot be used, in a line.
  std::string obstacles(Seconds now) const;

 private:
  enum class Stage : std::uint8_t { absent, connecting, answered, ready };
  struct HostState {
    Stage stage = Stage::absent;
    bool is_listed = true;
    bool is_proven = false;
    bool probes_alone = false;  ///< It has been in an admission that failed, which may have been another's fault.
    bool was_blamed = false;
    Seconds next_attempt{};
    Seconds attempt_began{};
    int failed_attempts = 0;
    int setbacks = 0;
    Seconds last_setback{};
    std::vector<Seconds> slot_cooldowns;  ///< When each ends.
    std::string awaited;
    std::optional<LinkFailure> failure;
  };

  Seconds cool_down(HostState& host_state, Seconds now);
  void find_next_deadline(Seconds now);
  void connect_due_hosts(Seconds now, Actions& actions);
  void begin_admission(Seconds now, Actions& actions);
  void abandon_admission(Actions& actions);
  void conclude_admission(const NetworkChoice::Outcome& outcome, Seconds now, Actions& actions);
  void drop(int host, Actions& actions);
  std::vector<int> hosts_at(Stage stage) const;

  const JobPlan& plan_;
  HostTable& table_;
  const HostLinks& links_;
  std::minstd_rand jitter_;
  std::vector<HostState> host_states_;
  std::map<std::string, int> by_identity_;
  std::optional<Admission> admission_;
  std::optional<PathCheck> path_check_;
  Seconds next_deadline_ = kNever;
};

}  // namespace hvdrun
