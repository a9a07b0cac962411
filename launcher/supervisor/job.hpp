// A job's whole life, as a state machine: events and the time go in, actions come out.
// It touches no socket, process or clock, so tests can drive it through any history.
//
//   phase       event                                     next
//   connecting  every host has answered                   probing
//               a host failed, or the start timeout       ending (125, 126, 127)
//   probing     every host has an address that works      running
//               a path is broken                          ending (125)
//   running     the last rank has exited 0                ending (0)
//               a rank failed or aborted                  ending (its status), once the cause is known
//               a stall or step limit                     ending (124), once the stacks are in
//   those three a host is lost                            ending (125), but connecting tries again
//               the job's limit                           ending (124)
//               a stop signal                             ending (128 + signal)
//   ending      every link has closed                     done
//               silence past the grace period             done, naming the hosts that did not confirm
//               SIGINT                                    ending, with SIGKILL at once
//
// A host is lost when its link closes or falls silent. Generation, which runs the ranks, finds the cause of a failure.
// When the hosts are only checked, probing covers those that answered and leads to ending.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/generation.hpp"
#include "launcher/supervisor/host_links.hpp"
#include "launcher/supervisor/network_survey.hpp"
#include "launcher/supervisor/startup.hpp"
#include "launcher/supervisor/verdicts.hpp"
#include "launcher/supervisor/vocabulary.hpp"

namespace hvdrun {

struct JobPlan {
  Placement placement;
  wire::JobSetup setup;
  std::string folder;  ///< For hosts that name none.
  Seconds start_timeout{30};
  Limits limits;
  bool check_only = false;
  std::vector<std::string> interfaces;
  std::optional<KnownNetwork> known_network;
  TrialCommand trial_command;
  unsigned seed = 1;  ///< Of the jitter between retries.
};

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

 private:
  enum class Phase : std::uint8_t { connecting, probing, running, ending, done };

  void on(const event::Tick& /*tick*/) {}
  void on(const event::Awaiting& awaiting);
  void on(const event::Greeted& greeted);
  void on(const event::Received& received);
  void on(const event::Heard& heard);
  void on(const event::Closed& closed);
  void on(const event::StopSignal& signal);
  void on(const event::UserSignal& signal);
  void on(const event::Suspending& suspending);
  void on(const event::Resumed& resumed);
  void on(const event::StatusAsked& asked);
  void on(const event::DriverFailed& failed);

  void on(int host, const wire::HostReport& report);
  void on(int host, const wire::ProbeResult& result);
  void on(int host, const wire::AgentPulse& pulse);
  void on(int host, const wire::RankEnded& ended);
  void on(int host, const wire::AgentFailed& failed);
  void on(int host, const wire::Farewell& farewell);
  void on(int /*host*/, const wire::InputCredit& /*credit*/) {}
  template <class Message>
  void on(int host, const Message& message) {
    generation().on(host, message);
  }
  /// Throws ProtocolError before the launch.
  Generation& generation();

  /// Takes every step that the last event or the time has made due.
  void advance();
  Seconds farewell_deadline() const;
  void pulse();
  void advance_generation();
  void conclude_startup();
  void conclude_probing(const NetworkChoice::Outcome& outcome);
  void conclude_check(const NetworkChoice::Outcome& outcome);
  void launch(const std::vector<InterfaceAddress>& addresses);
  void host_failed(int host, const LinkFailure& failure);
  void end(wire::Ending how, Verdict verdict);
  void finish();

  void disconnect(int host);
  void send(std::vector<int> hosts, wire::ToAgent message);
  void say(action::Weight weight, std::string text);

  const JobPlan& plan_;
  const Placement& placement_;
  Phase phase_ = Phase::connecting;
  Seconds now_{};
  Actions actions_;

  Startup startup_;
  HostReports reports_;
  std::vector<std::string> node_names_;
  HostLinks links_;
  Seconds next_pulse_;
  bool suspending_ = false;
  Seconds job_deadline_;
  std::optional<NetworkSurvey> survey_;
  std::optional<Generation> generation_;

  Verdict verdict_;
  std::vector<int> unconfirmed_hosts_;
  Seconds patience_{};
  Seconds last_heard_{};
};

}  // namespace hvdrun
