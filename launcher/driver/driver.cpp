// Carries out the state machine's actions, and turns what happens into its events.
#include "launcher/driver/driver.hpp"

#include <array>
#include <csignal>
#include <deque>

#include "common/version.hpp"
#include "launcher/driver/check_report.hpp"
#include "launcher/driver/console.hpp"
#include "launcher/driver/credits.hpp"
#include "launcher/driver/discovery.hpp"
#include "launcher/driver/event_log.hpp"
#include "launcher/driver/job_plan.hpp"
#include "launcher/driver/network_cache.hpp"
#include "launcher/driver/status_document.hpp"
#include "launcher/driver/status_socket.hpp"
#include "launcher/driver/stdin_reader.hpp"
#include "launcher/driver/suspension.hpp"
#include "launcher/driver/timeline.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"
#include "launcher/supervisor/job.hpp"
#include "launcher/tracing/profile.hpp"
#include "launcher/transport/link.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

/// Once the user has asked hvdrun to stop, a reader that takes nothing for this long is not waited for.
constexpr std::chrono::seconds kStuckReaderPatience{1};

struct HostTally {
  HostTally(int number, std::uint32_t window)
      : link(number), output{{{window, 1}, {window, 1}}}, spans(window, sizeof(protocol::Span)) {}

  int link;                            ///< Tells a link from an earlier one.
  std::array<CreditWindow, 2> output;  ///< By stream.
  CreditWindow spans;
};

class Driver : Pinned {
 public:
  Driver(const Settings& settings, const JobPlan& plan, LoginOptions login, std::optional<NetworkCache> cache)
      : settings_(settings),
        plan_(plan),
        cache_(std::move(cache)),
        job_(plan),
        console_(loop_, plan.check_only ? OutputSettings{} : settings.output, plan.placement.rank_count(),
                 [this](Verdict verdict) { on_output_failure(std::move(verdict)); }),
        event_log_(loop_, settings.events_file, [this](const std::string& problem) { warn(problem); }),
        timeline_(loop_, settings.tracing.timeline_file, [this](const std::string& problem) { warn(problem); }),
        profile_(settings.tracing.skipped_words),
        planner_(std::make_shared<RoutePlanner>(std::move(login))),
        links_(plan.placement.host_count()) {}

  int run() {
    event_log_.write({"job_start",
                      {{"format", EventLog::kFormat},
                       {"version", std::string(version())},
                       {"job", ::getpid()},
                       {"command", plan_.setup.command}}});
    try {
      status_server_.emplace(loop_, [this] { tell(event::StatusAsked{}); });
    } catch (const std::system_error& error) {
      warn(std::string("hvdrun --status will not find this job: ") + error.what());
    }
    if (plan_.recovery.has_discovery) discover();
    tell(event::Tick{});
    loop_.run();
    return verdict_.value().status;
  }

 private:
  void discover() {
    Discovery::Listener listener{[this](std::vector<Host> hosts) { tell(event::Listed{std::move(hosts)}); },
                                 [this](const std::string& problem) {
                                   warn(problem + "; keeping the last list");
                                   event_log_.write({"discovery_failed", {{"message", problem}}});
                                 }};
    discovery_.emplace(loop_, reaper_, settings_, plan_.listed, std::move(listener));
  }

  /// Events that arise while actions are carried out wait their turn.
  void tell(Event event) {
    events_.push_back(std::move(event));
    if (events_.size() > 1) return;
    for (; !events_.empty(); events_.pop_front()) {
      for (Action& action : job_.handle(events_.front(), Timer::Clock::now() - began_)) {
        std::visit([this](auto& kind) { perform(kind); }, action);
      }
    }
    const Seconds due = job_.next_deadline();
    if (due == kNever || (deadline_.pending() && due >= armed_for_)) return;
    armed_for_ = due;
    deadline_.at(began_ + to_clock_duration(due.count()), [this] { tell(event::Tick{}); });
  }

  void perform(const action::Connect& connect) {
    const int host = connect.host;
    Link::Listener listener{[this, host](std::string cause) {
                              tell(event::Awaiting{host, std::move(cause)});
                            },
                            [this, host](bool local) {
                              tell(event::Greeted{host, local});
                            },
                            [this, host](wire::ToDriver message) { receive(host, std::move(message)); },
                            [this, host](LinkFailure failure) {
                              failure.cause = with_descriptor_limit(failure.cause);
                              tell(event::Closed{host, std::move(failure)});
                            },
                            [this](const std::string& text) { warn(text); }};
    if (host >= std::ssize(links_)) links_.resize(host + 1);
    tallies_.insert_or_assign(host, HostTally(++links_made_, plan_.setup.output_window));
    if (!links_[host]) ++link_count_;
    links_[host] = std::make_unique<Link>(loop_, reaper_, planner_, job_.host(host), std::move(listener));
  }

  void perform(const action::Disconnect& disconnect) {
    // This may run inside one of the link's own callbacks, so it is destroyed later.
    links_[disconnect.host]->mute();
    --link_count_;
    retired_links_.push_back(std::move(links_[disconnect.host]));
    mailbox_.post([this] { retired_links_.clear(); });
  }

  void perform(const action::Send& message) {
    try {
      const SharedBytes frame =
          (message.hosts.size() > 1 ? share_widely : share)(wire::frame_for_agent(message.message));
      for (const int host : message.hosts) links_[host]->send(frame);
      const auto* pulse = std::get_if<wire::DriverPulse>(&message.message);
      if (pulse != nullptr && pulse->suspending) suspension_.await(frame);
    } catch (const protocol::ProtocolError& error) {
      const std::string cause = std::holds_alternative<wire::FenceDone>(message.message)
                                    ? "the ranks exchange more in one fence than hvdrun can pass on: "
                                    : "cannot tell the agents: ";
      tell(event::DriverFailed{{exit_status::kLaunchFailure, cause + error.what()}});
    }
  }

  void perform(const action::Say& say) {
    const Verbosity needed = say.weight == action::Weight::detail   ? Verbosity::verbose
                             : say.weight == action::Weight::notice ? Verbosity::normal
                                                                    : Verbosity::errors;
    if (settings_.verbosity >= needed) console_.say(say.text);
  }

  void warn(const std::string& text) { perform(action::Say{action::Weight::notice, "warning: " + text}); }

  void perform(const action::Record& record) {
    event_log_.write(record);
    timeline_.add(record);
  }

  void perform(const action::ShowStatus& status) {
    status_server_.value().answer(
        status_document(status, plan_.setup.command, Timer::Clock::now() - began_ + absence_));
  }

  void perform(const action::RememberNetwork& remember) {
    if (!cache_) return;
    console_.after_files(
        [cache = *cache_, remember] { cache.store(remember.network, std::chrono::system_clock::now()); });
  }

  void perform(const action::Launched& launched) {
    most_ranks_ = std::max(most_ranks_, launched.ranks);
    console_.begin_ranks(launched.ranks);
    if (!launched.input_host) return;
    input_host_ = *launched.input_host;
    if (!stdin_) {
      StdinReader::Listener listener{
          .input = [this](std::string bytes) { send(input_host_, wire::Input{std::move(bytes)}); },
          .failed =
              [this](const std::string& why) {
                tell(event::DriverFailed{{exit_status::kLaunchFailure, why}});
              }};
      stdin_.emplace(loop_, plan_.recovery.can_recover(), std::move(listener));
    }
    stdin_->start();
  }

  void perform(const action::ShowChecks& checks) {
    console_.print(check_report(checks.report, plan_.placement, settings_.json));
  }

  void perform(const action::Finish& finish) {
    verdict_ = finish.verdict;
    stdin_.reset();
    mailbox_.post([this] {
      discovery_.reset();
      status_server_.reset();
    });
    // If the network has changed under the cache, the job fails or hangs; the next one should look again.
    if (cache_ && plan_.known_network && finish.verdict.status != exit_status::kSuccess) {
      console_.after_files([cache = *cache_] { cache.forget(); });
    }
    timeline_.finish([this] {
      console_.flush([this] { say_last_words(); });
      watch_for_stuck_reader();
    });
  }

  void take_trace(int host, wire::TraceChunk chunk) {
    const std::string& name = job_.host(host).name;
    if (plan_.setup.tracing.profile) profile_.add(name, chunk);
    const auto spans = static_cast<std::uint32_t>(chunk.spans.size());
    timeline_.add(name, std::move(chunk), [this, host, spans, link = tallies_.at(host).link] {
      if (link == tallies_.at(host).link) repay_spans(host, spans);
    });
  }

  void show_profile() {
    if (!plan_.setup.tracing.profile || most_ranks_ == 0) return;
    const ProfileReport report = profile_.report(most_ranks_);
    console_.say(report.text);
    for (const action::Record& record : report.records) event_log_.write(record);
  }

  void receive(int host, wire::ToDriver message) {
    if (auto* output = std::get_if<wire::Output>(&message);
        output != nullptr && output->rank >= 0 && output->rank < most_ranks_) {
      const wire::OutputCredit credit{output->stream, output->cost()};
      console_.show(std::move(*output), [this, host, credit, link = tallies_.at(host).link] {
        if (link == tallies_.at(host).link) repay_output(host, credit);
        watch_for_stuck_reader();
      });
      tell(event::Heard{host});
    } else if (const auto* credit = std::get_if<wire::InputCredit>(&message)) {
      if (stdin_) stdin_->credit(credit->bytes);
      tell(event::Heard{host});
    } else if (auto* chunk = std::get_if<wire::TraceChunk>(&message)) {
      take_trace(host, std::move(*chunk));
      tell(event::Heard{host});
    } else if (const auto* check = std::get_if<wire::ClockCheck>(&message)) {
      send(host, wire::ClockCheck{check->agent_time, protocol::precise_instant()});
    } else {
      tell(event::Received{host, std::move(message)});
    }
  }

  void repay_output(int host, wire::OutputCredit credit) {
    CreditWindow& window = tallies_.at(host).output.at(static_cast<std::size_t>(credit.stream));
    credit.bytes = window.repay(credit.bytes, link_count_);
    if (credit.bytes > 0) send(host, credit);
  }

  void repay_spans(int host, std::uint32_t written) {
    const std::uint32_t spans = tallies_.at(host).spans.repay(written, link_count_);
    if (spans > 0) send(host, wire::TraceCredit{spans});
  }

  void send(int host, const wire::ToAgent& message) {
    if (links_[host] && links_[host]->is_greeted()) links_[host]->send(share(wire::frame_for_agent(message)));
  }

  void on_signal(int number) {
    interrupted_ = true;
    suspension_.call_off();
    if (!verdict_) return tell(event::StopSignal{number});
    if (verdict_->status == exit_status::kSuccess) {
      verdict_ = {exit_status::for_signal(number), "stopped before all output was written"};
    }
    say_last_words();
  }

  void announce_suspension(Callback shown) {
    tell(event::Suspending{});
    const bool has_ranks = most_ranks_ > 0 && !verdict_;
    if (!has_ranks || settings_.verbosity < Verbosity::normal) return shown();
    console_.say("suspended, but the ranks keep running; fg resumes hvdrun, and Ctrl-C then stops them",
                 std::move(shown));
  }

  void say_why_not_suspended() {
    perform(action::Say{action::Weight::notice,
                        "suspending as soon as all hosts have been told; Ctrl-Z again does it now, but a host that has "
                        "not been told ends its ranks after --host-timeout"});
  }

  void on_resumed(Timer::Clock::duration absence) {
    began_ += absence;
    absence_ += absence;
    tell(event::Resumed{absence});
  }

  void on_output_failure(Verdict verdict) {
    if (!verdict_) return tell(event::DriverFailed{std::move(verdict)});
    if (verdict_->status == exit_status::kSuccess) verdict_ = std::move(verdict);
  }

  void say_last_words() {
    if (std::exchange(last_words_said_, true)) return loop_.stop();
    show_profile();
    event_log_.write({"job_end", {{"status", verdict_.value().status}}});
    console_.say(verdict_.value().report, [this] { event_log_.flush([this] { loop_.stop(); }); });
    watch_for_stuck_reader();
  }

  void watch_for_stuck_reader() {
    if (interrupted_ && verdict_) patience_.after(kStuckReaderPatience, [this] { say_last_words(); });
  }

  const Settings& settings_;
  const JobPlan& plan_;
  std::optional<NetworkCache> cache_;
  Job job_;
  std::deque<Event> events_;
  Timer::Clock::time_point began_ = Timer::Clock::now();  ///< Moves on by each suspension.
  Timer::Clock::duration absence_{};

  EventLoop loop_;
  ChildReaper reaper_{loop_};
  Mailbox mailbox_{loop_};
  Timer deadline_{loop_};
  Seconds armed_for_{};
  Console console_;
  EventLog event_log_;
  Timeline timeline_;
  Profile profile_;
  std::optional<StatusServer> status_server_;
  int most_ranks_ = 0;
  std::optional<StdinReader> stdin_;
  int input_host_ = 0;
  std::optional<Discovery> discovery_;
  std::shared_ptr<const RoutePlanner> planner_;
  std::vector<std::unique_ptr<Link>> links_;
  int link_count_ = 0;
  int links_made_ = 0;
  std::map<int, HostTally> tallies_;
  std::vector<std::unique_ptr<Link>> retired_links_;
  SignalWatch signals_{loop_, stop_signals(), [this](int number) { on_signal(number); }};
  SignalWatch job_control_signals_{loop_, unless_ignored({SIGTSTP, SIGCONT}), [this](int number) {
                                     number == SIGTSTP ? suspension_.begin() : suspension_.call_off();
                                   }};
  SignalWatch warning_signals_{loop_, unless_ignored(warning_signals()),
                               [this](int number) { tell(event::UserSignal{number}); }};
  Suspension suspension_{loop_,
                         {.announce = [this](Callback shown) { announce_suspension(std::move(shown)); },
                          .is_delayed = [this] { say_why_not_suspended(); },
                          .resumed = [this](Timer::Clock::duration absence) { on_resumed(absence); }}};

  std::optional<Verdict> verdict_;
  Timer patience_{loop_};
  bool interrupted_ = false;
  bool last_words_said_ = false;
};

}  // namespace

int drive(const Settings& settings, JobPlan plan, const Environment& inherited) {
  std::optional<NetworkCache> cache;
  if (settings.use_cache && !plan.check_only && !plan.recovery.is_elastic && plan.placement.host_count() > 1) {
    cache.emplace(inherited, plan.placement.hosts(), plan.interfaces);
    plan.known_network = cache->load(std::chrono::system_clock::now());
  }
  return Driver(settings, plan, job_login(settings, plan.setup, inherited), std::move(cache)).run();
}

}  // namespace hvdrun
