// A job's whole life, as a state machine: events and the time go in, actions come out.
// It touches no socket, process or clock, so tests can drive it through any history.
//
//   phase       event                                     next
//   connecting  every host has answered                   probing
//               a host failed, or the start timeout       ending (125, 126, 127)
//   probing     every host has an address that works      running
//               a path is broken, or a host is lost       ending (125)
//   running     the last rank has exited 0                ending (0)
//               a rank failed, a limit, a lost host       once the cause is known: ending (its status, 124, 125),
//                                                         or regrouping if the RecoveryPolicy allows
//               the usable slots have changed             regrouping, at the ranks' next commit if they make any
//   regrouping  enough slots, and old workers are gone    running, as the next generation
//               too few for too long, or no state left    ending (125)
//   those four  the job's limit, or a stop signal         ending (124, 128 + signal)
//   ending      every link has closed                     done
//               silence past the grace period             done, naming the hosts that did not confirm
//               SIGINT                                    ending, with SIGKILL at once
//
// An elastic job begins in regrouping. A host is lost when its link closes or falls silent.
// When the hosts are only checked, probing covers those that answered and leads to ending.
//
// job.cpp has the links and the ending, job_start.cpp the first two phases and the launch, job_failure.cpp the judging
// of a failure, and job_recovery.cpp the rest.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/generation.hpp"
#include "launcher/supervisor/recruiter.hpp"

namespace hvdrun {

class Job : Pinned {
 public:
  /// How long an agent may stay silent, past the grace period, before the job ends without its farewell.
  static constexpr Seconds kFarewellSlack{3};

  /// How long links may take to close once every agent has said farewell.
  static constexpr Seconds kClosingTime{0.25};

  /// The plan must outlive the job.
  explicit Job(const JobPlan& plan);

  /// The first event must be a Tick.
  Actions handle(const Event& event, Seconds now);
  /// When the next Tick is due.
  Seconds next_deadline() const;

  /// By the index that events and actions use.
  const Host& host(int index) const { return hosts_.entries[index]; }

 private:
  enum class Phase : std::uint8_t { connecting, probing, regrouping, running, ending, done };

  /// From the end of one generation to the launch of the next.
  struct Interlude {
    std::string cause;  ///< Empty for a planned change.
    bool is_restart = false;
    Seconds restart_at{};
    Seconds announce_at{};  ///< A short one gets only the line of the next launch.
    std::string shortage;
    std::optional<Seconds> short_since;  ///< Of too few slots.
    bool said_waiting = false;
  };

  void on(const event::Tick& /*tick*/) {}
  void on(const event::Awaiting& awaiting);
  void on(const event::Greeted& greeted);
  void on(const event::Received& received);
  void on(const event::Heard& heard);
  void on(const event::Closed& closed);
  void on(const event::Listed& listed);
  void on(const event::StopSignal& signal);
  void on(const event::UserSignal& signal);
  void on(const event::Suspending& suspending);
  void on(const event::Resumed& resumed);
  void on(const event::StatusAsked& asked);
  void on(const event::DriverFailed& failed);

  void on(int host, const wire::HostReport& report);
  void on(int host, const wire::ProbesOpen& open);
  void on(int host, const wire::ProbeResult& result);
  void on(int host, const wire::AgentPulse& pulse);
  void on(int host, const wire::Entered& entered);
  void on(int host, wire::RankEnded ended);
  void on(int host, const wire::Retired& retired) { staff_.retired(host, retired.workers); }
  void on(int host, const wire::WorkerInRun& run);
  void on(int host, const wire::Rejoining& rejoining);
  void on(int host, const wire::SessionOpened& opened);
  void on(int host, const wire::AgentFailed& failed);
  void on(int host, const wire::Farewell& farewell);
  void on(int /*host*/, const wire::InputCredit& /*credit*/) {}
  void on(int /*host*/, const wire::ClockCheck& /*check*/) {}
  void on(int /*host*/, const wire::TraceChunk& /*chunk*/) {}
  template <class Message>
  void on(int host, const Message& message) {
    if (const auto position = current_position(host)) generation_.value().on(*position, message);
  }
  /// Nothing if what the host says now is about another generation.
  std::optional<int> current_position(int host) const;

  /// Takes every step that the last event or the time has made due.
  void advance(bool may_change_staffing);
  void pulse();
  void host_failed(int host, const LinkFailure& failure);
  void end(wire::Ending how, Verdict verdict);
  Seconds farewell_deadline() const;
  void finish();

  void advance_start();
  void conclude_startup();
  void conclude_probing(const NetworkChoice::Outcome& outcome);
  void conclude_check(const NetworkChoice::Outcome& outcome);
  void launch(const HostShares& shares);

  void respond_to_failure();
  /// Whether it is worth waiting to learn more about the failure.
  bool is_judging(bool made_progress);
  bool are_paths_checked();
  /// Those whose ranks have failed without progress, in a way that speaks against the whole host.
  std::set<int> suspect_hosts(const std::vector<int>& ranks);
  int host_of_rank(int rank) const { return staff_.lineup()[generation_.value().placement().host_of(rank)].host; }
  bool has_made_progress() const;
  void failed_between_generations(int host, const wire::RankEnded& ended);
  bool has_staffing_to_do() const {
    return recruiter_ && is_staffing_due_ && (phase_ == Phase::regrouping || phase_ == Phase::running);
  }
  void review_staffing();
  void consider_change();
  void begin_planned_change();
  /// False if the decision was to give up, and the job is ending.
  bool abide_by(const RecoveryPolicy::Decision& decision);
  void begin_interlude(Interlude interlude, const std::vector<int>& culprits);
  void regroup();
  bool has_enough(int usable_slots) const;
  void wait_for_slots(const HostShares& offers);
  void announce_launch(const HostShares& shares);
  std::string changes_towards(const HostShares& shares) const;
  Seconds recovery_deadline() const;

  /// Passes on what a part has decided, minding the links. Its hosts are the job's.
  void relay(Actions actions);
  void relay_generation();
  void disconnect(int host);
  void send(std::vector<int> hosts, wire::ToAgent message);
  std::vector<int> hosts_of_generation() const;
  void say(action::Weight weight, std::string text);

  const JobPlan& plan_;
  Phase phase_;
  Seconds now_{};
  Actions actions_;

  HostTable hosts_;
  HostLinks links_;
  Seconds next_pulse_;
  bool suspending_ = false;
  Seconds job_deadline_;
  bool status_asked_ = false;

  Startup startup_;
  std::optional<NetworkSurvey> survey_;

  Staff staff_;
  std::optional<Generation> generation_;
  int generations_ = 0;
  bool has_used_libhvd_ = false;
  Seconds launched_at_{};
  std::set<int> launched_hosts_;         ///< On their present link.
  std::map<int, Seconds> hosts_ending_;  ///< Their agents have failed, and have until then to end their workers.
  std::set<int> hosts_behind_;           ///< They have not yet confirmed the last launch.

  std::optional<Recruiter> recruiter_;  ///< Only in a job that can recover.
  bool is_staffing_due_ = false;
  Seconds next_staffing_{};
  RecoveryPolicy policy_;
  Interlude interlude_;
  int restarts_ = 0;
  std::uint64_t commits_ = 1;  ///< The first is the state as the program set it up.
  std::uint64_t commits_at_launch_ = 1;
  std::set<int> proven_hosts_;   ///< They have had ranks in a generation that made progress.
  std::set<int> failing_hosts_;  ///< Their ranks have failed since the last progress.
  Seconds judge_failure_at_ = kNever;
  enum class Paths : std::uint8_t { unchecked, in_check, checked } paths_ = Paths::unchecked;
  bool change_was_asked_ = false;
  Verdict unrecovered_;  ///< Stands if the other ranks finish without entering the next generation.
  bool run_has_finished_ = false;
  bool said_cannot_grow_ = false;

  Verdict verdict_;
  RecoveryPolicy::Decision last_decision_;
  std::vector<int> unconfirmed_hosts_;
  std::set<int> silent_hosts_;  ///< They were so already when the job began to end.
  Seconds patience_{};
  Seconds last_heard_{};
};

}  // namespace hvdrun
