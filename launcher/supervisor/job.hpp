// A job's whole life, as a state machine: events and the time go in, actions come out.
// It touches no socket, process or clock, so tests can drive it through any history.
//
//   phase       event                                     next
//   connecting  every host has answered                   probing
//               a host failed, or the start timeout       ending (125, 126, 127)
//   probing     every host has an address that works      running
//               a path is broken                          ending (125)
//   running     the last rank has exited 0                ending (0)
//               a rank failed or aborted                  ending (its status)
//   those three a host is lost                            ending (125), but connecting tries again
//               a stop signal                             ending (128 + signal)
//   ending      every link has closed                     done
//               silence past the grace period             done, naming the hosts that did not confirm
//               SIGINT                                    ending, with SIGKILL at once
//
// The verdict that enters `ending` stands: later failures follow from the first.
// When the hosts are only checked, probing covers those that answered and leads to ending.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/fences.hpp"
#include "launcher/supervisor/network_survey.hpp"
#include "launcher/supervisor/session_board.hpp"
#include "launcher/supervisor/startup.hpp"
#include "launcher/supervisor/verdicts.hpp"
#include "launcher/supervisor/vocabulary.hpp"

namespace hvdrun {

struct JobPlan {
  Placement placement;
  wire::JobSetup setup;
  std::string folder;  ///< For hosts that name none.
  Seconds start_timeout{30};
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
  enum class LinkState : std::uint8_t { closed, opening, open, leaving };

  void on(const event::Tick& /*tick*/) {}
  void on(const event::Awaiting& awaiting);
  void on(const event::Greeted& greeted);
  void on(const event::Received& received);
  void on(const event::Heard& heard);
  void on(const event::Closed& closed);
  void on(const event::StopSignal& signal);
  void on(const event::DriverFailed& failed);

  void on(int host, const wire::HostReport& report);
  void on(int host, const wire::ProbeResult& result);
  void on(int host, const wire::RankStarted& started);
  void on(int host, const wire::RankEnded& ended);
  void on(int host, const wire::RankAborted& aborted);
  void on(int host, const wire::FenceEnter& entry);
  void on(int host, const wire::FetchRequest& request);
  void on(int host, const wire::FetchReply& reply);
  void on(int /*host*/, const protocol::StoreEntry& entry) { send(sessions_.put(entry)); }
  void on(int host, const protocol::StoreQuery& query) { send(sessions_.get(host, query)); }
  void on(int /*host*/, const wire::SessionOpened& opened) { announce(sessions_.opened(opened.session)); }
  void on(int host, const wire::Departure& departure);
  void on(int host, const wire::AgentFailed& failed);
  void on(int host, const wire::Farewell& farewell);
  void on(int host, const wire::Output& output) const { expect_own_rank(host, output.rank); }
  void on(int /*host*/, const wire::InputCredit& /*credit*/) {}

  /// Takes every step that the last event or the time has made due.
  void advance();
  void conclude_startup();
  void conclude_probing(const NetworkChoice::Outcome& outcome);
  void conclude_check(const NetworkChoice::Outcome& outcome);
  void launch(const std::vector<InterfaceAddress>& addresses);
  void host_failed(int host, const LinkFailure& failure);
  void fail(Verdict verdict);
  void end(wire::Ending how, Verdict verdict);
  void finish();

  void expect_own_rank(int host, int rank) const;
  void disconnect(int host);
  void set_link(int host, LinkState state);
  std::vector<int> hosts_with(LinkState state) const;
  void send(std::vector<int> hosts, wire::ToAgent message);
  void send(std::optional<action::Send> answer);
  void announce(const std::vector<wire::Departure>& departures);
  void say(action::Weight weight, std::string text);

  const JobPlan& plan_;
  const Placement& placement_;
  Phase phase_ = Phase::connecting;
  Seconds now_{};
  Actions actions_;

  Startup startup_;
  HostReports reports_;
  std::vector<std::string> node_names_;
  std::vector<LinkState> links_;
  int links_in_use_ = 0;
  int links_leaving_ = 0;
  std::optional<NetworkSurvey> survey_;
  Fences fences_;
  SessionBoard sessions_;

  std::vector<bool> rank_running_;
  int ranks_running_ = 0;

  Verdict verdict_;
  std::vector<int> stopped_ranks_;
  Seconds patience_{};
  Seconds last_heard_{};
};

}  // namespace hvdrun
