// A job's whole life, as a state machine: events and the time go in, actions come out.
// It touches no socket, process or clock, so tests can drive it through any history.
//
//   phase          event                                    next
//   connecting     every host has answered                  probing
//                  a host failed, or the start timeout      ending (125, 126, 127)
//   probing        every host has an address that works     running
//                  a path is broken, or a host is lost      ending (125)
//   running        the last rank has exited 0               ending (0)
//                  a rank failed, a limit, a lost host      once the cause is known: ending (its status, 124, 125),
//                                                           or reconfiguring if the RecoveryPolicy allows
//                  the usable slots have changed            reconfiguring, at the ranks' next commit if they make any
//   reconfiguring  enough slots, and old workers are gone   running, as the next generation
//                  too few for too long, or no state left   ending (125)
//   those four     the job's limit, or a stop signal        ending (124, 128 + signal)
//   ending         every link has closed                    done
//                  silence past the grace period            done, naming the hosts that did not confirm
//                  SIGINT                                   ending, with SIGKILL at once
//
// An elastic job begins in reconfiguring. A host is lost when its link closes or falls silent.
// When the hosts are only checked, probing covers those that answered and leads to ending.
//
// Each phase is a class in phases/ that holds only its own state. Job keeps the links alive, and gives each event to
// the part that it concerns.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "launcher/supervisor/events.hpp"
#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/job_ranks.hpp"
#include "launcher/supervisor/phases/connecting_phase.hpp"
#include "launcher/supervisor/phases/ending_phase.hpp"
#include "launcher/supervisor/phases/probing_phase.hpp"
#include "launcher/supervisor/phases/reconfiguring_phase.hpp"
#include "launcher/supervisor/phases/running_phase.hpp"
#include "launcher/supervisor/recovery/recovery.hpp"

namespace hvdrun {

template <class T, class... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

class Job : NonMovable {
 public:
  /// The plan must outlive the job.
  explicit Job(const JobPlan& plan);

  /// The first event must be a Tick.
  Actions handle(const Event& event, Seconds now);
  /// When the next Tick is due.
  Seconds next_deadline() const;

  /// By the index that events and actions use.
  const Host& host(int index) const { return job_.hosts.entries[index]; }

 private:
  struct DonePhase {
    static Seconds next_deadline() { return kNever; }
  };

  void on(const event::Tick& /*tick*/) {}
  void on(const event::Awaiting& awaiting);
  void on(const event::Installing& installing) { note_copying(installing.host); }
  void on(const event::Greeted& greeted);
  void on(const event::Received& received);
  void on(const event::Heard& heard);
  void on(const event::Copying& copying);
  void on(const event::Closed& closed);
  void on(const event::Listed& listed);
  void on(const event::StopSignal& signal);
  void on(const event::UserSignal& signal);
  void on(const event::Suspending& suspending);
  void on(const event::Resumed& resumed);
  void on(const event::StatusAsked& /*asked*/) { ranks_.ask_status(); }
  void on(const event::StacksAsked& /*asked*/) { ranks_.ask_stacks(); }
  void on(const event::Checkpointed& /*written*/) { job_.has_checkpoint = true; }
  void on(const event::Checkpointing& writing);
  void on(const event::DriverFailed& failed);

  void on(int host, const wire::HostReport& report);
  void on(int host, const wire::ProbesOpen& open);
  void on(int host, const wire::ProbeResult& result);
  void on(int host, const wire::RankEnded& ended);
  void on(int host, const wire::Rejoining& rejoining);
  void on(int host, const wire::AgentFailed& failed);
  void on(int host, const wire::ShutdownDone& done);
  void on(int host, const wire::StandbyReport& report);
  void on(int host, const wire::HostLeaving& leaving);
  template <OneOf<wire::HostMeasured, wire::LinkMeasured> Message>
  void on(int host, const Message& measured) {
    auto* probing = in<ProbingPhase>();
    if (Measurer* measurer = probing != nullptr ? probing->measurer() : nullptr) measurer->record(host, measured);
  }
  /// The driver deals with these itself.
  template <OneOf<wire::InputCredit, wire::ClockCheck, wire::TraceChunk, wire::SyncReport, wire::CommitOffer,
                  wire::PartsSaved, wire::CommitsFinal, wire::HostSample, protocol::CommitQuery, protocol::ChunkQuery,
                  protocol::Chunk>
                Message>
  void on(int /*host*/, const Message& /*message*/) {}
  template <class Message>
  void on(int host, const Message& message) {
    ranks_.on(host, message);
  }

  /// Takes every step that the last event or the time has made due.
  void advance(bool may_change_hosts);
  /// --start-timeout begins anew.
  void note_copying(int host);
  void keep_links_alive();
  void take_counted_slots(int host);
  void enforce_job_timeout();
  void review_hosts(bool may_have_changed);
  void host_failed(int host, const LinkFailure& failure);
  /// Null unless one is under way.
  PathCheck* path_check();
  void enter(Transition transition);
  /// The next deadline of the phase and the host pool.
  Seconds phase_deadline() const;

  /// Null in any other phase.
  template <class Phase>
  Phase* in() {
    return std::get_if<Phase>(&phase_);
  }

  JobContext job_;
  JobRanks ranks_{job_};
  std::optional<Recovery> recovery_;  ///< From the first launch of a job that can recover; in an elastic one, always.
  std::variant<DonePhase, ConnectingPhase, ProbingPhase, RunningPhase, ReconfiguringPhase, EndingPhase> phase_;
  Seconds next_keepalive_;
  Seconds job_deadline_;
  /// How often a host has moved the start's deadline since ranks were last launched. One that keeps dropping out must
  /// not do so for ever.
  struct StartProgress {
    bool has_answered = false;
    int links_with_copy = 0;  ///< Of the agent or the job's files.
    bool is_present_link_counted = false;
  };
  std::map<int, StartProgress> start_progress_;
  bool is_suspended_ = false;
  bool has_warned_of_python_ = false;
  bool has_warned_of_standby_ = false;
};

}  // namespace hvdrun
