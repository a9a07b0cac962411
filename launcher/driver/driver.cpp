// Carries out the state machine's actions, and turns what happens into its events.
#include "launcher/driver/driver.hpp"

#include <csignal>
#include <deque>

#include "common/files.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/driver/agent_links.hpp"
#include "launcher/driver/checkpoints/job_commits.hpp"
#include "launcher/driver/input/stdin_reader.hpp"
#include "launcher/driver/output/console.hpp"
#include "launcher/driver/plan/discovery.hpp"
#include "launcher/driver/plan/job_plan.hpp"
#include "launcher/driver/plan/network_cache.hpp"
#include "launcher/driver/reports/check_report.hpp"
#include "launcher/driver/reports/job_records.hpp"
#include "launcher/driver/reports/job_socket.hpp"
#include "launcher/driver/reports/status_document.hpp"
#include "launcher/driver/suspension.hpp"
#include "launcher/driver/sync/job_snapshot.hpp"
#include "launcher/driver/sync/sync_sender.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"
#include "launcher/supervisor/events.hpp"
#include "launcher/supervisor/job.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

/// Once the user has asked hvdrun to stop, a reader that takes nothing for this long is not waited for.
constexpr std::chrono::seconds kStuckReaderTimeout{1};
/// The Python hook samples five times a second. With the query before it, this makes a stack newer than the question.
constexpr std::chrono::milliseconds kStacksDelay{100};

class Driver : NonMovable {
 public:
  Driver(const Settings& settings, const JobPlan& plan, LoginOptions login, std::optional<NetworkCache> cache,
         std::optional<OpenedCheckpoints> checkpoints, Detachment& detachment)
      : settings_(settings),
        plan_(plan),
        detachment_(detachment),
        cache_(std::move(cache)),
        job_(plan),
        console_(loop_, plan.check_only ? OutputSettings{} : settings.output,
                 plan.unsized_recovery ? 0 : plan.placement.rank_count(),
                 [this](JobOutcome outcome) { on_output_failure(std::move(outcome)); }),
        records_(loop_, settings, plan, [this](const std::string& problem) { warn(problem); }),
        links_(loop_, reaper_, std::move(login), plan.setup.output_window),
        commits_(loop_, links_, std::move(checkpoints), settings.checkpoint_interval,
                 {[this](const std::string& text) {
                    perform(action::Log{action::Severity::notice, text});
                  },
                  [this](const action::LogEvent& record) { records_.add(record); },
                  [this](Event event) { dispatch(std::move(event)); }}) {}

  int run(std::optional<StoredSnapshot> snapshot, const RecordPlaces& places) {
    if (snapshot) offer(std::move(*snapshot));
    // Only now are signals handled, so that a job_end follows every job_start.
    console_.copy_to(records_.start_job(places));
    try {
      // In this order, a job that can be found has its id.
      stacks_socket_.emplace(loop_, std::string(kStacksSocketPrefix) + records_.job_id(), [this] {
        if (!stacks_timer_.pending()) stacks_timer_.after(kStacksDelay, [this] { dispatch(event::StacksAsked{}); });
      });
      status_socket_.emplace(loop_, kStatusSocketName, [this] { dispatch(event::StatusAsked{}); });
    } catch (const std::system_error& error) {
      warn(std::string("hvdrun --status will not find this job: ") + error.what());
    }
    try {
      if (plan_.recovery.has_discovery) discover();
      dispatch(event::Tick{});
      loop_.run();
    } catch (const std::exception& error) {
      records_.close({exit_status::kLaunchFailure, error.what()}, false);
      throw;
    }
    const int status = outcome_.value().status;
    records_.close(outcome_.value(), interrupted_ && status > exit_status::for_signal(0));
    if (is_detaching_) detachment_.release(records_.job_id());
    return status;
  }

 private:
  /// The id is given out only when the record can be found by it, and the messages so far have been shown.
  void detach_once_ranks_run() {
    if (!settings_.output.is_detached || is_detaching_ || !records_.figures().have_ranks_run()) return;
    is_detaching_ = true;
    records_.flush_record([this] { console_.log("", [this] { detachment_.release(records_.job_id()); }); });
  }

  void discover() {
    Discovery::Listener listener{[this](std::vector<Host> hosts) { dispatch(event::Listed{std::move(hosts)}); },
                                 [this](const std::string& problem) {
                                   warn(problem + "; keeping the last list");
                                   records_.add({"discovery_failed", {{"message", problem}}});
                                 }};
    discovery_.emplace(loop_, reaper_, settings_, plan_.listed, std::move(listener));
  }

  void offer(StoredSnapshot snapshot) {
    SyncSender::Listener listener{[this](const std::string& text) {
                                    perform(action::Log{action::Severity::notice, text});
                                  },
                                  [this](const action::LogEvent& record) { records_.add(record); },
                                  [this](int host, const std::string& why) {
                                    dispatch(event::Closed{host, {why}});
                                  }};
    sync_.emplace(loop_, links_, std::move(snapshot), std::move(listener));
  }

  /// Events that arise while actions are carried out are queued.
  void dispatch(Event event) {
    events_.push_back(std::move(event));
    if (events_.size() > 1) return;
    for (; !events_.empty(); events_.pop_front()) {
      for (Action& action : job_.handle(events_.front(), Timer::Clock::now() - start_time_)) {
        std::visit([this](auto& kind) { perform(kind); }, action);
      }
    }
    const Seconds due = job_.next_deadline();
    if (due == kNever || (deadline_.pending() && due >= deadline_time_)) return;
    deadline_time_ = due;
    deadline_.at(start_time_ + to_clock_duration(due.count()), [this] { dispatch(event::Tick{}); });
  }

  void perform(const action::Connect& connect) {
    const int host = connect.host;
    Link::Listener listener{[this, host](std::string cause) {
                              dispatch(event::Awaiting{host, std::move(cause)});
                            },
                            [this, host] { dispatch(event::Installing{host}); },
                            [this, host](bool local) {
                              if (sync_ && !local) sync_->offer(host);
                              dispatch(event::Greeted{host, local});
                            },
                            [this, host](wire::ToDriver message) { receive(host, std::move(message)); },
                            [this, host](LinkFailure failure) {
                              failure.cause = with_descriptor_limit(failure.cause);
                              dispatch(event::Closed{host, std::move(failure)});
                            },
                            [this](const std::string& text) { warn(text); }};
    links_.connect(host, job_.host(host), std::move(listener));
  }

  void perform(const action::Disconnect& disconnect) {
    links_.disconnect(disconnect.host);
    commits_.forget(disconnect.host);
    if (sync_) sync_->forget(disconnect.host);
  }

  void perform(const action::Send& message) {
    try {
      make_room_for(wire::least_frame_bytes(message.message));
      std::string bytes = wire::frame_for_agent(message.message);
      const SharedBytes frame = message.hosts.size() > 1 ? share_widely(std::move(bytes)) : share(std::move(bytes));
      for (const int host : message.hosts) links_.send(host, frame);
      if (std::holds_alternative<wire::End>(message.message)) commits_.begin_ending();
      const auto* keepalive = std::get_if<wire::DriverKeepalive>(&message.message);
      if (keepalive != nullptr && keepalive->suspending) suspension_.await(frame);
    } catch (const protocol::ProtocolError& error) {
      const std::string cause = std::holds_alternative<wire::FenceDone>(message.message)
                                    ? "the ranks exchange more in one fence than hvdrun can pass on: "
                                    : "cannot tell the agents: ";
      dispatch(event::DriverFailed{{exit_status::kLaunchFailure, cause + error.what()}});
    }
  }

  void perform(const action::Log& entry) {
    const Verbosity needed = entry.severity == action::Severity::detail   ? Verbosity::verbose
                             : entry.severity == action::Severity::notice ? Verbosity::normal
                                                                          : Verbosity::errors;
    if (settings_.verbosity >= needed) console_.log(entry.text);
    records_.add(entry);
  }

  void warn(const std::string& text) { perform(action::Log{action::Severity::notice, "warning: " + text}); }

  void perform(const action::LogEvent& record) {
    records_.add(record);
    detach_once_ranks_run();
  }

  void perform(const action::ShowStatus& status) {
    const StatusHeader job{records_.job_id(), settings_.command, Timer::Clock::now() - start_time_ + suspended_time_};
    status_socket_.value().answer(status_document(job, status, records_.figures()));
  }

  void perform(const action::ShowStacks& stacks) { stacks_socket_.value().answer(stacks_document(stacks)); }

  void perform(const action::RememberNetwork& remember) {
    if (!cache_) return;
    console_.enqueue_file_work(
        [cache = *cache_, remember] { cache.store(remember.network, std::chrono::system_clock::now()); });
  }

  void perform(const action::Launched& launched) {
    max_ranks_ = std::max(max_ranks_, launched.ranks);
    console_.begin_ranks(launched.ranks);
    if (!launched.input_host) return;
    input_host_ = *launched.input_host;
    if (!stdin_) {
      StdinReader::Listener listener{
          .input = [this](std::string bytes) { links_.send(input_host_, wire::Input{std::move(bytes)}); },
          .failed =
              [this](const std::string& why) {
                dispatch(event::DriverFailed{{exit_status::kLaunchFailure, why}});
              }};
      stdin_.emplace(loop_, plan_.recovery.can_recover(), std::move(listener));
    }
    stdin_->start();
  }

  void perform(const action::ShowChecks& checks) {
    console_.print(check_report(checks.report, plan_.placement, settings_.json));
  }

  void perform(const action::Finish& finish) {
    stdin_.reset();
    commits_.finish(finish.outcome.status == exit_status::kSuccess,
                    [this, outcome = finish.outcome](const std::string& loss) mutable {
                      if (!loss.empty() && outcome.status == exit_status::kSuccess) {
                        outcome = {exit_status::kLaunchFailure, loss};
                      } else if (!loss.empty()) {
                        perform(action::Log{action::Severity::error, loss});
                      }
                      conclude(outcome);
                    });
  }

  void conclude(const JobOutcome& outcome) {
    outcome_ = outcome;
    mailbox_.post([this] {
      discovery_.reset();
      status_socket_.reset();
      stacks_socket_.reset();
    });
    // The cached network choice may be the cause of the failure, so the next job probes again.
    if (cache_ && plan_.known_network && outcome.status != exit_status::kSuccess) {
      console_.enqueue_file_work([cache = *cache_] { cache.remove(); });
    }
    records_.finish_timeline([this] {
      console_.flush([this] { write_summary(); });
      watch_for_stuck_reader();
    });
  }

  void receive(int host, wire::ToDriver message) {
    if (auto* output = std::get_if<wire::Output>(&message);
        output != nullptr && output->rank >= 0 && output->rank < max_ranks_) {
      const Callback return_credit = links_.credit_for(host, *output);
      console_.show(std::move(*output), [this, return_credit] {
        return_credit();
        watch_for_stuck_reader();
      });
      dispatch(event::Heard{host});
    } else if (const auto* credit = std::get_if<wire::InputCredit>(&message)) {
      if (stdin_) stdin_->credit(credit->bytes);
      dispatch(event::Heard{host});
    } else if (auto* chunk = std::get_if<wire::TraceChunk>(&message)) {
      Callback return_credit = links_.credit_for(host, *chunk);
      records_.add(job_.host(host).name, std::move(*chunk), std::move(return_credit));
      dispatch(event::Heard{host});
    } else if (auto* sample = std::get_if<wire::HostSample>(&message)) {
      records_.add(job_.host(host).name, std::move(*sample));
      detach_once_ranks_run();
    } else if (const auto* report = std::get_if<wire::SyncReport>(&message); report != nullptr && sync_) {
      dispatch(event::Copying{host});
      sync_->on(host, job_.host(host).name, *report);
    } else if (commits_.take(host, message)) {
      dispatch(event::Heard{host});
    } else if (const auto* check = std::get_if<wire::ClockCheck>(&message)) {
      links_.send(host, wire::ClockCheck{check->agent_time, protocol::precise_instant()});
    } else {
      dispatch(event::Received{host, std::move(message)});
    }
  }

  void on_signal(int number) {
    interrupted_ = true;
    suspension_.cancel();
    if (number == SIGINT && commits_.give_up()) return;
    if (!outcome_) return dispatch(event::StopSignal{number});
    if (outcome_->status == exit_status::kSuccess) {
      outcome_ = {exit_status::for_signal(number), "stopped before all output was written"};
    }
    write_summary();
  }

  void announce_suspension(Callback shown) {
    dispatch(event::Suspending{});
    const bool has_ranks = max_ranks_ > 0 && !outcome_;
    if (!has_ranks || settings_.verbosity < Verbosity::normal) return shown();
    console_.log("suspended, but the ranks keep running; fg resumes hvdrun, and Ctrl-C then stops them",
                 std::move(shown));
  }

  void log_delayed_suspension() {
    perform(action::Log{action::Severity::notice,
                        "suspending as soon as all hosts have been told; Ctrl-Z again does it now, but a host that has "
                        "not been told ends its ranks after --host-timeout"});
  }

  void on_resumed(Timer::Clock::duration absence) {
    start_time_ += absence;
    suspended_time_ += absence;
    dispatch(event::Resumed{absence});
  }

  void on_output_failure(JobOutcome outcome) {
    if (!outcome_) return dispatch(event::DriverFailed{std::move(outcome)});
    if (outcome_->status == exit_status::kSuccess) outcome_ = std::move(outcome);
  }

  /// A second call gives up on the output that is still unwritten.
  void write_summary() {
    if (summary_written_) return loop_.stop();
    summary_written_ = true;
    if (sync_ && max_ranks_ > 0) console_.log(sync_->summary());
    console_.log(records_.end_job(max_ranks_, outcome_.value().status));
    console_.log(outcome_.value().report, [this] { records_.flush_events([this] { loop_.stop(); }); });
    watch_for_stuck_reader();
  }

  void watch_for_stuck_reader() {
    if (interrupted_ && outcome_) stuck_reader_timer_.after(kStuckReaderTimeout, [this] { write_summary(); });
  }

  const Settings& settings_;
  const JobPlan& plan_;
  Detachment& detachment_;
  bool is_detaching_ = false;
  std::optional<NetworkCache> cache_;
  Job job_;
  std::deque<Event> events_;
  Timer::Clock::time_point start_time_ = Timer::Clock::now();  ///< Advanced by the length of each suspension.
  Timer::Clock::duration suspended_time_{};

  EventLoop loop_;
  ChildReaper reaper_{loop_};
  Mailbox mailbox_{loop_};
  Timer deadline_{loop_};
  Seconds deadline_time_{};
  Console console_;
  JobRecords records_;
  std::optional<JobSocket> status_socket_;
  std::optional<JobSocket> stacks_socket_;
  Timer stacks_timer_{loop_};
  int max_ranks_ = 0;
  std::optional<StdinReader> stdin_;
  int input_host_ = 0;
  std::optional<Discovery> discovery_;
  AgentLinks links_;
  JobCommits commits_;
  std::optional<SyncSender> sync_;

  SignalWatch signals_{loop_, stop_signals(), [this](int number) { on_signal(number); }};
  SignalWatch job_control_signals_{loop_, unless_ignored({SIGTSTP, SIGCONT}), [this](int number) {
                                     if (number == SIGCONT) return suspension_.cancel();
                                     suspension_.begin();
                                   }};
  SignalWatch warning_signals_{loop_, unless_ignored(warning_signals()),
                               [this](int number) { dispatch(event::UserSignal{number}); }};
  Suspension suspension_{loop_,
                         {.announce = [this](Callback shown) { announce_suspension(std::move(shown)); },
                          .is_delayed = [this] { log_delayed_suspension(); },
                          .resumed = [this](Timer::Clock::duration absence) { on_resumed(absence); }}};

  std::optional<JobOutcome> outcome_;
  Timer stuck_reader_timer_{loop_};
  bool interrupted_ = false;
  bool summary_written_ = false;
};

}  // namespace

int drive(const Settings& settings, JobPlan plan, const Environment& inherited, Detachment& detachment) {
  std::optional<NetworkCache> cache;
  if (settings.use_cache && !plan.check_only && !plan.recovery.is_elastic && plan.placement.host_count() > 1) {
    cache.emplace(inherited, plan.placement.hosts(), plan.interfaces);
    plan.known_network = cache->load(std::chrono::system_clock::now());
  }
  const auto log = [&](const std::string& text) {
    if (settings.verbosity != Verbosity::errors) write_all(STDERR_FILENO, log_lines(text));
  };
  std::optional<OpenedCheckpoints> checkpoints;
  if (plan.setup.has_checkpoints) {
    checkpoints = {std::make_shared<CheckpointDirectory>(settings.checkpoint_directory)};
    checkpoints->newest =
        checkpoints->directory->newest_whole([&](const std::string& text) { log("warning: " + text); });
    if (checkpoints->newest) plan.checkpointed_commits = checkpoints->newest->manifest.commit.stamp.commits;
  }
  std::optional<StoredSnapshot> snapshot = job_snapshot(settings, plan, inherited, log);
  return Driver(settings, plan, job_login(settings, plan.setup, inherited), std::move(cache), std::move(checkpoints),
                detachment)
      .run(std::move(snapshot), RecordPlaces(inherited));
}

}  // namespace hvdrun
