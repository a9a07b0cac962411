#include "launcher/agent/workers/local_workers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/earlier_files.hpp"
#include "launcher/agent/workers/error_file.hpp"
#include "launcher/agent/workers/process_tree.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/base/horovod_output_files.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/os/system.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

/// The kernel counts CPU time in hundredths of a second.
constexpr std::chrono::milliseconds kCpuSampleTime{150};
/// What is on its way through a rank's own pipeline must get out before that is ended, however slow the reader.
constexpr std::int64_t kLastOutputBytes = 2 << 20;

std::optional<protocol::Stamp> stamp_in(const std::optional<protocol::StoreFiles>& store) {
  return store ? protocol::read_stamp(*store) : std::nullopt;
}

}  // namespace

LocalWorkers::LocalWorkers(EventLoop& loop, ChildReaper& reaper, const wire::JobSetup& setup, std::string directory,
                           SendToDriver send, std::function<void(int)> on_exit)
    : loop_(loop),
      reaper_(reaper),
      setup_(setup),
      directory_(std::move(directory)),
      send_(std::move(send)),
      on_exit_(std::move(on_exit)) {}

void LocalWorkers::begin_launch(const wire::JobMap& map, const wire::Launch& launch) {
  has_used_libhvd_ = map.has_used_libhvd;
  if (launch.stdin_worker) input_reader_ = launch.stdin_worker;
  if (!sole_address_ && has_rival_address(launch.network, list_interface_addresses()))
    sole_address_.emplace(launch.network);
}

bool LocalWorkers::appoint(int worker, int rank, const std::string& interface) {
  const auto [entry, is_new] = members_.try_emplace(worker);
  Member& appointed = entry->second;
  appointed.rank = rank;
  if (is_new) appointed.first_interface = interface;
  if (appointed.process) appointed.process->set_rank(rank);
  if (appointed.monitor) appointed.monitor->begin_generation();
  return is_new;
}

void LocalWorkers::start(int worker, SpawnRequest request) {
  Member& added = member(worker);
  RankMonitor& monitor = added.monitor.emplace(fmt::format("{}/heartbeat.{}", directory_, worker),
                                               setup_.limits_cover_heartbeats, [this, &added](const std::string& word) {
                                                 if (!added.is_dismissed)
                                                   send_(wire::UnknownHeartbeat{added.rank, word});
                                               });
  request.environment["HVD_HEARTBEAT"] = monitor.heartbeat_path();
  request.environment[protocol::kWorkerVariable] = std::to_string(worker);
  request.environment["TORCHELASTIC_ERROR_FILE"] = error_file_of(worker);
  request.traceable_by_siblings = true;
  // libhvd keeps its earlier log itself, and its timeline is the one that the driver is writing.
  if (added.rank == 0 && !has_used_libhvd_)
    keep_earlier_files(horovod_output_files(request.environment, request.directory));
  if (sole_address_) sole_address_->add_variables(request.environment);
  const WorkerContext context{
      loop_, reaper_, setup_, stdout_window_, stderr_window_, send_, [this, worker](wire::RankEnded ended) {
        report_end(worker, std::move(ended));
      }};
  added.is_running = true;
  const Worker& process = added.process.emplace(context, added.rank, std::move(request), worker == input_reader_);
  monitor.started(process.pid().value_or(0));
}

bool LocalWorkers::is_wanted(int worker) const {
  return members_.contains(worker) && !members_.at(worker).is_dismissed;
}

LocalWorkers::Member& LocalWorkers::member(int worker) {
  const auto found = members_.find(worker);
  if (found == members_.end())
    throw protocol::ProtocolError(fmt::format("worker {} does not run on this host", worker));
  return found->second;
}

std::string LocalWorkers::error_file_of(int worker) const {
  return fmt::format("{}/error.{}.json", directory_, worker);
}

/// A dismissed worker may have the rank that a later one has now.
LocalWorkers::Member* LocalWorkers::with_rank(int rank) {
  Member* found = nullptr;
  for (auto& [worker, member] : members_) {
    if (member.rank == rank && member.is_running && (found == nullptr || found->is_dismissed)) found = &member;
  }
  return found;
}

const protocol::StoreFiles& LocalWorkers::store_for(int worker) {
  std::optional<protocol::StoreFiles>& own = member(worker).store;
  if (!is_in_later_session(worker) && stamp_in(spare_store_) > stamp_in(own))
    own = std::exchange(spare_store_, std::nullopt);
  return own ? *own : own.emplace(protocol::create_store_files());
}

void LocalWorkers::begin_session(int worker) {
  Member& own = member(worker);
  traces_.open(worker);
  if (!own.has_entered_run) return;
  own.is_in_later_session = true;
  own.store.reset();
}

void LocalWorkers::set_inside_mpi(int rank, bool inside) {
  if (Member* found = with_rank(rank)) found->inside_mpi = inside;
}

std::string LocalWorkers::last_errors_of(int rank) {
  Member* found = with_rank(rank);
  return found != nullptr ? found->process.value().last_errors() : "";
}

void LocalWorkers::add_errors(int rank, std::string_view text) {
  if (Member* found = with_rank(rank)) found->process.value().add_errors(text);
}

std::optional<pid_t> LocalWorkers::pid_of(int rank) {
  Member* found = with_rank(rank);
  return found != nullptr ? found->process.value().pid() : std::nullopt;
}

void LocalWorkers::give_input(const std::string& bytes) {
  if (!input_reader_ || !members_.contains(*input_reader_)) return;
  std::optional<Worker>& process = member(*input_reader_).process;
  if (process) process->give_input(bytes);
}

void LocalWorkers::widen_windows(std::int64_t bytes) {
  stdout_window_.credit(bytes);
  stderr_window_.credit(bytes);
}

wire::RankView LocalWorkers::look_at(Member& member) const {
  // The ranks were then likely suspended along with this process, as a scheduler does it.
  const bool was_away = monotonic_seconds() - last_keepalive_ > std::max(4 * setup_.keepalive_seconds, 1.0);
  wire::RankView view{.clocks = {.blocked = 0}};
  if (member.monitor && member.process) {
    view = member.is_running ? member.monitor->look(was_away || member.process->is_blocked())
                             : member.monitor->look_back();
  }
  view.rank = member.rank;
  return view;
}

void LocalWorkers::add_to(wire::AgentKeepalive& keepalive) {
  oom_.poll(Timer::Clock::now());
  for (auto& [worker, member] : members_) {
    if (setup_.can_recover)
      keepalive.commits = std::max(keepalive.commits, stamp_in(member.store).value_or(protocol::Stamp{}).commits);
    if (member.is_dismissed) continue;
    const wire::RankView view = look_at(member);
    keepalive.clocks.merge(view.clocks);
    if (view.state == wire::ProcessState::stopped) keepalive.frozen_ranks.push_back(member.rank);
  }
  last_keepalive_ = monotonic_seconds();
}

void LocalWorkers::survey(std::uint32_t id) {
  mailbox_.offload([this, id]() -> Callback {
    const double began = monotonic_seconds();
    const std::vector<Process> before = read_descendants();
    std::this_thread::sleep_for(kCpuSampleTime);
    const double seconds = monotonic_seconds() - began;
    return [this, id, before, after = read_descendants(), seconds] {
      // Once the whole job is ending, no other worker takes a dismissed one's rank.
      const bool shows_dismissed = retirements_.empty();
      wire::SurveyReply reply{id};
      for (auto& [worker, member] : members_) {
        if (member.is_dismissed && !shows_dismissed) continue;
        wire::RankView& view = reply.ranks.emplace_back(look_at(member));
        if (member.is_running) member.monitor.value().add_usage(before, after, seconds, view);
      }
      send_(reply);
    };
  });
}

RankMonitor& LocalWorkers::monitor(int worker) {
  std::optional<RankMonitor>& found = member(worker).monitor;
  if (!found) throw protocol::ProtocolError("that worker has not been started");
  return *found;
}

void LocalWorkers::dump_stacks(const wire::StackRequest& request, const Environment& environment) {
  const std::vector<Process> descendants = read_descendants();
  std::vector<StackDumper::Target> targets;
  for (const int rank : request.ranks) {
    if (Member* found = with_rank(rank)) targets.push_back({rank, found->monitor.value().main_process(descendants)});
  }
  stacks_.emplace(loop_, reaper_, environment, targets, request,
                  [this, id = request.id](std::vector<wire::RankStack> stacks) {
                    send_(wire::StackReply{id, std::move(stacks)});
                  });
}

void LocalWorkers::forward(int signal) {
  if (std::ranges::count(warning_signals(), signal) == 0)
    throw protocol::ProtocolError("a signal that is not forwarded");
  const std::vector<Process> descendants = read_descendants();
  for (auto& [worker, member] : members_) {
    if (member.is_running) signal_handlers_among(descendants, member.process.value().pid().value(), signal);
  }
}

std::map<pid_t, pid_t> LocalWorkers::main_processes() {
  const std::vector<Process> descendants = read_descendants();
  std::map<pid_t, pid_t> mains;
  for (auto& [worker, member] : members_) {
    if (member.is_running)
      mains[member.process.value().pid().value()] = member.monitor.value().main_process(descendants);
  }
  return mains;
}

void LocalWorkers::dismiss(Member& member, std::set<pid_t>& sessions) {
  const auto pid = member.process ? member.process->pid() : std::nullopt;
  if (pid) sessions.insert(*pid);
  if (member.is_dismissed) return;
  member.is_dismissed = true;
  member.was_stopped = pid && member.is_running && !read_process(*pid).value_or(Process{}).is_dying;
}

void LocalWorkers::retire(const std::vector<int>& workers, std::function<void(bool)> done) {
  std::set<pid_t> sessions;
  for (const int worker : workers) dismiss(member(worker), sessions);
  const std::int64_t room = std::ssize(workers) * kLastOutputBytes;
  widen_windows(room);
  // What has detached itself cannot be told apart by worker, so it goes with the last of them.
  const bool are_all =
      std::all_of(members_.begin(), members_.end(), [](const auto& entry) { return entry.second.is_dismissed; });
  const auto retirement = retirements_.emplace(retirements_.end());
  const auto on_gone = [this, workers, room, retirement, done = std::move(done)](bool are_gone) {
    mailbox_.post([=, this] {
      for (const int worker : workers) forget(worker);
      widen_windows(-room);
      retirements_.erase(retirement);
      done(are_gone);
    });
  };
  retirement
      ->emplace(loop_, std::move(sessions), are_all ? TreeStopper::Scope::all : TreeStopper::Scope::families,
                setup_.grace_seconds, on_gone)
      .end(wire::Ending::stop);
}

void LocalWorkers::check_retirements() {
  for (std::optional<TreeStopper>& retirement : retirements_) retirement.value().check();
}

void LocalWorkers::forget(int worker) {
  Member& gone = member(worker);
  if (gone.process) gone.process->finish();
  const protocol::Stamp stamp = stamp_in(gone.store).value_or(protocol::Stamp{});
  if (stamp.is_agreed() && !gone.is_in_later_session && stamp > stamp_in(spare_store_))
    spare_store_ = std::move(gone.store);
  traces_.close(worker);
  members_.erase(worker);
  ::unlink(error_file_of(worker).c_str());
}

std::set<pid_t> LocalWorkers::begin_ending() {
  stacks_.reset();
  widen_windows(std::ssize(members_) * kLastOutputBytes);
  std::set<pid_t> sessions;
  for (auto& [worker, member] : members_) dismiss(member, sessions);
  return sessions;
}

void LocalWorkers::finish() {
  traces_.close_all();
  for (auto& [worker, member] : members_) {
    if (member.process) member.process->finish();
  }
}

void LocalWorkers::report_end(int worker, wire::RankEnded ended) {
  Member& gone = member(worker);
  RankMonitor& monitor = gone.monitor.value();
  // A hold that lasted until the exit ends now.
  const wire::RankView last_view = monitor.look(false);
  traces_.close(worker, last_view.progress);
  ended.marked_steps = last_view.step_source == wire::StepSource::runtime || last_view.progress.steps.done > 0;
  gone.is_running = false;
  ended.worker = worker;
  ended.time = monotonic_seconds();
  ended.stopped = gone.was_stopped;
  // libhvd gives the peers an error itself, and skips MPI_Finalize on purpose after a failure.
  ended.skipped_mpi_finalize = gone.inside_mpi && !monitor.has_had_session();
  ended.peer_loss = monitor.peer_loss();
  ended.commits = stamp_in(gone.store).value_or(protocol::Stamp{}).commits;
  if (ended.failed()) ended.error = read_error_file(error_file_of(worker));
  if (!ended.failed() && !ended.stopped && last_view.progress.has_unreported_error) {
    ended.code = EXIT_FAILURE;
    ended.last_errors = gone.process.value().last_errors();
    ended.error.message = "in place of its own status 0, since nothing waited for a failed operation";
  }
  const bool was_killed = ended.signal == SIGKILL || ended.code == exit_status::for_signal(SIGKILL);
  if (was_killed && !ended.stopped) ended.memory = oom_.report(Timer::Clock::now());
  send_(ended);
  on_exit_(worker);
}

}  // namespace hvdrun
