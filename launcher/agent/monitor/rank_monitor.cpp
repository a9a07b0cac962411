#include "launcher/agent/monitor/rank_monitor.hpp"

#include <algorithm>

#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {
namespace {

constexpr double kMainProcessSeconds = 0.9;

wire::ProcessState state_of(const Process& process) {
  if (process.is_stopped()) return wire::ProcessState::stopped;
  if (process.state == 'D') return wire::ProcessState::in_kernel;
  return process.state == 'R' ? wire::ProcessState::running : wire::ProcessState::sleeping;
}

double blocked_seconds(const protocol::Progress& progress) {
  double longest = 0;
  for (const protocol::GroupProgress& group : progress.groups) {
    for (const protocol::PendingOperation& operation : group.oldest) {
      if (operation.awaited && !operation.begun) longest = std::max(longest, operation.seconds);
    }
  }
  return longest;
}

/// Without their operations.
std::vector<protocol::GroupProgress> memberships(const std::vector<protocol::GroupProgress>& groups) {
  std::vector<protocol::GroupProgress> kept;
  kept.reserve(groups.size());
  for (const protocol::GroupProgress& group : groups) {
    kept.push_back(
        {.id = group.id, .spans_job = group.spans_job, .submitted = group.submitted, .failed = group.failed});
  }
  return kept;
}

/// All but the steps.
void add_progress(const protocol::Progress& more, protocol::Progress& progress) {
  progress.groups.insert(progress.groups.end(), more.groups.begin(), more.groups.end());
  progress.since_long_phase = std::min(progress.since_long_phase, more.since_long_phase);
}

const Process* find_process(const std::vector<Process>& processes, pid_t pid) {
  const auto found = std::ranges::find_if(processes, [pid](const Process& one) { return one.pid == pid; });
  return found != processes.end() ? &*found : nullptr;
}

}  // namespace

double monotonic_seconds() { return static_cast<double>(protocol::precise_instant()) / 1e9; }

RankMonitor::RankMonitor(std::string heartbeat_path, wire::StepTimeoutScope step_timeouts,
                         std::function<void(const std::string&)> on_unknown_word)
    : step_timeouts_(step_timeouts), pipe_(std::move(heartbeat_path)), on_unknown_word_(std::move(on_unknown_word)) {}

void RankMonitor::read_heartbeats(double now) {
  const double since_last_sample = now - last_sample_;
  last_sample_ = now;
  const std::string bytes = pipe_.take();
  if (bytes.empty()) return;
  // The pipe's time is the wall clock's, which may have been set in that time.
  const double age = pipe_.seconds_since_write();
  if (const auto word = heartbeats_.feed(bytes, age >= 0 && age <= since_last_sample ? now - age : now))
    on_unknown_word_(*word);
}

void RankMonitor::open_page(pid_t owner) {
  page_file_ = create_memory_file("hvd-progress", sizeof(protocol::ProgressPage));
  page_.emplace(page_file_.get(), sizeof(protocol::ProgressPage));
  session_owner_ = owner;
  main_ = owner;
}

void RankMonitor::offer(std::shared_ptr<PythonWorker> python) {
  if (running_python() == nullptr || (python->has_joined() && !python_->has_joined())) python_ = std::move(python);
}

std::optional<protocol::PeerLoss> RankMonitor::peer_loss() const {
  return page_ ? protocol::read_progress(page_->as<protocol::ProgressPage>()).peer_loss : std::nullopt;
}

bool RankMonitor::is_stopped(double now) {
  if (now >= main_found_at_ + kMainProcessSeconds) {
    main_ = main_process(read_tree(pid_));
    main_found_at_ = now;
  }
  const auto is_stopped = [](pid_t pid) { return read_process(pid).value_or(Process{}).is_stopped(); };
  return is_stopped(pid_) || (main_ != pid_ && is_stopped(main_));
}

wire::RankStatus RankMonitor::sample(bool pauses_timeouts) {
  const double now = monotonic_seconds();
  read_heartbeats(now);
  wire::RankStatus view{.pid = pid_, .state = wire::ProcessState::running};
  if (page_) view.progress = protocol::read_progress(page_->as<protocol::ProgressPage>());
  protocol::Progress python = python_ ? python_->progress() : protocol::Progress{};
  if (running_python() == nullptr) {
    // The rank's script may go on to other work.
    python = {.steps = python.steps, .groups = memberships(python.groups)};
    python.steps.current.reset();
  }
  add_progress(python, view.progress);
  if (const protocol::PendingOperation* wait = view.progress.longest_wait()) view.clocks.stalled = wait->seconds;
  view.clocks.blocked = blocked_seconds(view.progress);
  choose_steps(now, python.steps, view);

  if (is_stopped(now)) {
    view.state = wire::ProcessState::stopped;
    stopped_since_ = stopped_since_.value_or(now);
    view.clocks.frozen = std::max(now - *stopped_since_, 1e-9);
    view.clocks.stalled = std::max(view.clocks.stalled, view.clocks.frozen);
  } else {
    stopped_since_.reset();
    // A frozen rank's long phase would never end.
    const double since_timeouts_paused =
        pauses_timeouts ? 0 : std::min(view.progress.since_long_phase, heartbeats_.since_pause(now));
    last_hold_ = std::max(last_hold_, now - since_timeouts_paused);
  }
  view.clocks.since_timeouts_paused = now - last_hold_;
  return view;
}

wire::RankStatus RankMonitor::sample_exited() const {
  return {.pid = pid_,
          .state = wire::ProcessState::exited,
          .clocks = {.since_timeouts_paused = monotonic_seconds() - last_hold_},
          .progress = {.groups =
                           python_ ? memberships(python_->progress().groups) : std::vector<protocol::GroupProgress>()}};
}

void RankMonitor::choose_steps(double now, const protocol::StepProgress& python_steps, wire::RankStatus& view) {
  protocol::StepProgress& steps = view.progress.steps;
  const protocol::StepProgress beats = heartbeats_.steps(now);
  if (steps.done > 0 || steps.current) {
    view.step_source = wire::StepSource::runtime;
    heartbeats_.end_pause_if_before(now - steps.since_last);
  } else if (beats.done == 0 && python_ && (!page_ || python_steps.done > 0)) {
    view.step_source = wire::StepSource::python;
    // As with heartbeats, the first step begins when the rank starts.
    steps = python_steps.done > 0 ? python_steps : beats;
    if (!(steps.is_first ? step_timeouts_.heartbeats : step_timeouts_.later_python_steps)) return;
  } else if (beats.done > 0 || (step_timeouts_.heartbeats && !page_)) {
    view.step_source = wire::StepSource::heartbeat;
    steps = beats;
    if (!step_timeouts_.heartbeats) return;
  }
  view.clocks.since_first_step = steps.is_first && steps.current ? 0 : steps.since_first;
  if (view.progress.in_untimed_wait()) return;
  (steps.is_first ? view.clocks.first_step : view.clocks.later_step) = steps.current.value_or(0);
}

void RankMonitor::add_usage(const std::vector<Process>& before, const std::vector<Process>& after, double seconds,
                            wire::RankStatus& view) const {
  const pid_t main = main_process(after);
  view.io_bytes = read_io_bytes(main);
  view.main_thread_waits_for_lock = waits_on_futex(main);
  if (running_python() != nullptr) view.python = python_->position();
  for (const Process& process : session_tree(after, pid_)) {
    const Process* earlier = find_process(before, process.pid);
    view.cpu_load += (process.cpu_seconds - (earlier != nullptr ? earlier->cpu_seconds : 0)) / seconds;
    view.resident_bytes += process.resident_bytes;
    if (process.pid == main && view.state != wire::ProcessState::stopped) view.state = state_of(process);
  }
}

pid_t RankMonitor::main_process(const std::vector<Process>& descendants) const {
  const std::vector<Process> family = session_tree(descendants, pid_);
  if (find_process(family, session_owner_) != nullptr) return session_owner_;
  if (python_ && python_->has_joined() && find_process(family, python_->pid()) != nullptr) return python_->pid();
  // A data loader is about as large as the trainer that forked it, so a child must be much larger to count.
  const Process* main = nullptr;
  for (const Process& process : family) {
    if (main == nullptr || process.resident_bytes > 2 * main->resident_bytes) main = &process;
  }
  return main != nullptr ? main->pid : pid_;
}

}  // namespace hvdrun
