#include "launcher/agent/monitor/host_monitor.hpp"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "launcher/base/exit_status.hpp"

namespace hvdrun {
namespace {

/// The kernel counts CPU time in hundredths of a second.
constexpr std::chrono::milliseconds kCpuSampleTime{150};

}  // namespace

wire::RankStatus HostMonitor::view_of(LocalWorker& worker) const {
  // A scheduler that suspends the agent suspends the ranks too, and that time must not count against them.
  const bool was_suspended = monotonic_seconds() - last_keepalive_ > std::max(4 * agent_.job.keepalive_seconds, 1.0);
  wire::RankStatus view{.clocks = {.blocked = 0}};
  if (worker.monitor && worker.process) {
    view = worker.is_running ? worker.monitor->sample(was_suspended || worker.process->is_blocked())
                             : worker.monitor->sample_exited();
  }
  view.rank = worker.rank;
  return view;
}

void HostMonitor::add_to(wire::AgentKeepalive& keepalive) {
  oom_.poll(Timer::Clock::now());
  const bool is_sample_due = sampler_.is_due();
  for (auto& [number, worker] : workers_.all()) {
    if (!worker.is_active()) continue;
    const wire::RankStatus view = view_of(worker);
    keepalive.clocks.merge(view.clocks);
    if (view.state == wire::ProcessState::stopped) keepalive.frozen_ranks.push_back(worker.rank);
    if (is_sample_due && worker.is_running) sampler_.add(worker, view);
  }
  sampler_.send(true);
  last_keepalive_ = monotonic_seconds();
}

void HostMonitor::add_to(wire::RankEnded& ended) {
  LocalWorker& worker = workers_.at(ended.worker);
  RankMonitor& monitor = workers_.monitor(ended.worker);
  // This also ends a hold on the timeouts that lasted until the exit.
  wire::RankStatus last_view = monitor.sample(false);
  last_view.rank = worker.rank;
  if (last_view.progress.steps.done > 0) sampler_.add(worker, last_view);
  sampler_.send(false);
  traces_.close(ended.worker, last_view.progress);
  ended.marked_steps = last_view.step_source == wire::StepSource::runtime || last_view.progress.steps.done > 0;
  if (last_view.step_source != wire::StepSource::none) ended.steps = last_view.progress.steps.done;
  if (const PythonWorker* python = monitor.python()) {
    ended.process_groups = python->progress(true).groups;
    if (ended.failed() && ended.error.message.empty()) ended.error = python->error(last_view.pid);
  }
  ended.time = monotonic_seconds();
  // libhvd gives the peers an error itself, and skips MPI_Finalize on purpose after a failure.
  ended.skipped_mpi_finalize = worker.is_inside_mpi && !monitor.has_had_session();
  ended.peer_loss = monitor.peer_loss();
  if (!ended.failed() && !ended.stopped && last_view.progress.has_unreported_error) {
    ended.code = EXIT_FAILURE;
    ended.last_errors = worker.process.value().last_errors();
    ended.error.message = "in place of its own status 0, since nothing waited for a failed operation";
  }
  const bool was_killed = ended.signal == SIGKILL || ended.code == exit_status::for_signal(SIGKILL);
  if (was_killed && !ended.stopped) ended.memory = oom_.report(Timer::Clock::now());
}

void HostMonitor::answer(const wire::RankQuery& query) {
  for (auto& [number, worker] : workers_.all()) {
    const PythonWorker* python = worker.monitor ? worker.monitor->running_python() : nullptr;
    if (python != nullptr) python->refresh_stack();
  }
  mailbox_.offload([this, id = query.id]() -> Callback {
    const double began = monotonic_seconds();
    const std::vector<Process> before = read_descendants();
    std::this_thread::sleep_for(kCpuSampleTime);
    const double seconds = monotonic_seconds() - began;
    return [this, id, before, after = read_descendants(), seconds] {
      wire::RankQueryReply reply{id};
      for (auto& [number, worker] : workers_.all()) {
        if (worker.state == LocalWorker::State::retiring) continue;
        reply.ranks.push_back(view_of(worker));
        if (worker.is_running) workers_.monitor(number).add_usage(before, after, seconds, reply.ranks.back());
      }
      agent_.send(reply);
    };
  });
}

void HostMonitor::dump_stacks(const wire::StackRequest& request, const Environment& environment) {
  const std::vector<Process> descendants = read_descendants();
  std::vector<StackDumper::Target> targets;
  std::vector<wire::RankStack> from_hooks;
  for (const int rank : request.ranks) {
    const LocalWorker* worker = workers_.running_rank(rank);
    if (worker == nullptr) continue;
    const PythonWorker* python = worker->monitor.value().running_python();
    if (python != nullptr && request.kind != wire::StackKind::all_native) {
      from_hooks.push_back({rank, python->stack().frames, "it runs no Python code"});
    } else if (request.kind != wire::StackKind::from_hook) {
      targets.push_back({rank, worker->monitor.value().main_process(descendants)});
    }
  }
  stacks_.emplace(agent_.loop, agent_.reaper, environment, targets, request,
                  [this, id = request.id, from_hooks](std::vector<wire::RankStack> stacks) {
                    stacks.insert(stacks.end(), from_hooks.begin(), from_hooks.end());
                    agent_.send(wire::StackReply{id, std::move(stacks)});
                  });
}

}  // namespace hvdrun
