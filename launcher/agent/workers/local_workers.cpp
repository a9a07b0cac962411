#include "launcher/agent/workers/local_workers.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/agent/workers/error_file.hpp"
#include "launcher/agent/workers/process_tree.hpp"
#include "launcher/os/system.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

/// Extra window for a stopping worker, so that a `tee` of its own can finish, however slow the user's reader is.
constexpr std::int64_t kLastOutputBytes = 2 << 20;

/// Adds the worker's session id to `sessions`.
void mark_stopping(LocalWorker& worker, LocalWorker::State state, std::set<pid_t>& sessions) {
  const auto pid = worker.process ? worker.process->pid() : std::nullopt;
  if (pid) sessions.insert(*pid);
  if (!worker.is_active()) return;
  worker.state = state;
  worker.was_stopped = pid && worker.is_running && !read_process(*pid).value_or(Process{}).is_dying;
}

}  // namespace

void LocalWorkers::assign_rank(int worker, int rank, const std::string& interface) {
  if (!has(worker)) workers_[worker].first_interface = interface;
  LocalWorker& entry = at(worker);
  entry.rank = rank;
  if (entry.process) entry.process->set_rank(rank);
  if (entry.monitor) entry.monitor->begin_generation();
}

void LocalWorkers::start(int worker, SpawnRequest request, bool reads_stdin) {
  LocalWorker& entry = at(worker);
  const auto on_unknown_word = [this, &entry](const std::string& word) {
    if (entry.is_active()) agent_.send(wire::UnknownHeartbeat{entry.rank, word});
  };
  entry.monitor.emplace(fmt::format("{}/heartbeat.{}", agent_.directories.temporary(), worker),
                        agent_.job.step_timeouts, on_unknown_word);
  request.environment["HVD_HEARTBEAT"] = entry.monitor->heartbeat_path();
  request.environment[protocol::kWorkerVariable] = std::to_string(worker);
  request.environment["TORCHELASTIC_ERROR_FILE"] = error_file_of(worker);
  request.traceable_by_siblings = true;
  entry.is_running = true;
  entry.process.emplace(agent_, windows_, standby_, entry.rank, std::move(request), reads_stdin,
                        [this, worker](wire::RankEnded ended) { report_exit(worker, std::move(ended)); });
  monitor(worker).started(entry.process->pid().value_or(0));
}

LocalWorker& LocalWorkers::at(int worker) {
  if (!has(worker)) throw protocol::ProtocolError(fmt::format("worker {} does not run on this host", worker));
  return workers_.at(worker);
}

RankMonitor& LocalWorkers::monitor(int worker) {
  std::optional<RankMonitor>& found = at(worker).monitor;
  if (!found) throw protocol::ProtocolError("that worker has not been started");
  return *found;
}

LocalWorker* LocalWorkers::running_rank(int rank) {
  LocalWorker* found = nullptr;
  for (auto& [number, worker] : workers_) {
    // A retiring worker can still have the rank that its successor has now.
    if (worker.rank == rank && worker.is_running && (found == nullptr || !found->is_active())) found = &worker;
  }
  return found;
}

std::string LocalWorkers::error_file_of(int worker) const {
  return fmt::format("{}/error.{}.json", agent_.directories.temporary(), worker);
}

void LocalWorkers::forward(int signal) {
  if (std::ranges::count(warning_signals(), signal) == 0)
    throw protocol::ProtocolError("a signal that is not forwarded");
  const std::vector<Process> descendants = read_descendants();
  for (const auto& [number, worker] : workers_) {
    if (worker.is_running) signal_handlers_among(descendants, worker.pid(), signal);
  }
}

std::map<pid_t, pid_t> LocalWorkers::main_processes() {
  const std::vector<Process> descendants = read_descendants();
  std::map<pid_t, pid_t> mains;
  for (const auto& [number, worker] : workers_) {
    if (worker.is_running) mains[worker.pid()] = monitor(number).main_process(descendants);
  }
  return mains;
}

void LocalWorkers::retire(const std::vector<int>& workers, std::function<void(bool)> done) {
  std::set<pid_t> sessions;
  for (const int worker : workers) mark_stopping(at(worker), LocalWorker::State::retiring, sessions);
  const std::int64_t room = std::ssize(workers) * kLastOutputBytes;
  windows_.widen(room);
  const auto retirement = retirements_.emplace(retirements_.end());
  const auto on_gone = [this, workers, room, retirement, done = std::move(done)](bool are_gone) {
    mailbox_.post([=, this] {
      for (const int worker : workers) remove(worker);
      windows_.widen(-room);
      retirements_.erase(retirement);
      done(are_gone);
    });
  };
  // A daemonized process cannot be traced to its worker, so it is stopped with the last worker.
  const bool are_all = std::ranges::none_of(workers_, [](const auto& entry) { return entry.second.is_active(); });
  retirement->emplace(agent_.loop, std::move(sessions),
                      are_all ? TreeStopper::Scope::all : TreeStopper::Scope::session_trees, agent_.job.grace_seconds,
                      on_gone);
  retirement->value().end(wire::Ending::stop);
}

void LocalWorkers::check_retirements() {
  for (std::optional<TreeStopper>& retirement : retirements_) retirement.value().check();
}

void LocalWorkers::remove(int worker) {
  std::optional<Worker>& process = at(worker).process;
  if (process) process->flush_output();
  workers_.erase(worker);
  ::unlink(error_file_of(worker).c_str());
}

std::set<pid_t> LocalWorkers::begin_ending() {
  standby_.end();
  windows_.widen(std::ssize(workers_) * kLastOutputBytes);
  std::set<pid_t> sessions;
  for (auto& [number, worker] : workers_) mark_stopping(worker, LocalWorker::State::ending, sessions);
  return sessions;
}

void LocalWorkers::flush_output() {
  for (auto& [number, worker] : workers_) {
    if (worker.process) worker.process->flush_output();
  }
}

void LocalWorkers::report_exit(int worker, wire::RankEnded ended) {
  LocalWorker& entry = at(worker);
  entry.is_running = false;
  ended.worker = worker;
  ended.stopped = entry.was_stopped;
  if (ended.failed()) ended.error = read_error_file(error_file_of(worker));
  on_exit_(std::move(ended));
}

}  // namespace hvdrun
