#include "launcher/agent/crew.hpp"

#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

/// The kernel counts CPU time in hundredths of a second.
constexpr std::chrono::milliseconds kCpuSampleTime{150};

}  // namespace

Crew::Member::Member(Crew& crew, int rank)
    : monitor(crew.loop_, fmt::format("{}/heartbeat.{}", crew.folder_, rank), crew.setup_.limits_cover_heartbeats,
              [&crew, rank](const std::string& word) {
                crew.send_(wire::UnknownHeartbeat{rank, word});
              }) {}

Crew::Crew(EventLoop& loop, ChildReaper& reaper, const wire::JobSetup& setup, std::string folder, SendToDriver send,
           std::function<void(int)> on_exit)
    : loop_(loop),
      reaper_(reaper),
      setup_(setup),
      folder_(std::move(folder)),
      send_(std::move(send)),
      on_exit_(std::move(on_exit)) {}

void Crew::start(int rank, SpawnRequest request) {
  Member& added = members_.try_emplace(rank, *this, rank).first->second;
  request.environment["HVD_HEARTBEAT"] = added.monitor.heartbeat_path();
  request.traceable_by_siblings = true;
  const WorkerContext context{
      loop_, reaper_, setup_, stdout_window_, stderr_window_, send_, [this](wire::RankEnded ended) {
        report_end(std::move(ended));
      }};
  added.monitor.started(added.worker.emplace(context, rank, std::move(request)).pid().value_or(0));
}

Crew::Member& Crew::member(int rank) {
  const auto found = members_.find(rank);
  if (found == members_.end()) throw protocol::ProtocolError(fmt::format("rank {} does not run on this host", rank));
  return found->second;
}

void Crew::widen_windows(std::size_t bytes) {
  stdout_window_.credit(bytes);
  stderr_window_.credit(bytes);
}

wire::RankView Crew::look_at(int rank, Member& member) {
  const std::chrono::duration<double> patience(setup_.pulse_seconds);
  wire::RankView view = member.is_running ? member.monitor.look(member.worker.value().is_blocked_for(patience))
                                          : member.monitor.look_back();
  view.rank = rank;
  return view;
}

void Crew::add_to(wire::AgentPulse& pulse) {
  oom_.poll(Timer::Clock::now());
  for (auto& [rank, member] : members_) {
    const wire::RankView view = look_at(rank, member);
    pulse.clocks.merge(view.clocks);
    if (view.state == wire::ProcessState::stopped) pulse.frozen_ranks.push_back(rank);
  }
}

void Crew::survey(std::uint32_t id) {
  mailbox_.offload([this, id]() -> Callback {
    const double began = monotonic_seconds();
    const std::vector<Process> before = read_descendants();
    std::this_thread::sleep_for(kCpuSampleTime);
    const double seconds = monotonic_seconds() - began;
    return [this, id, before, after = read_descendants(), seconds] {
      wire::SurveyReply reply{id};
      for (auto& [rank, member] : members_) {
        wire::RankView& view = reply.ranks.emplace_back(look_at(rank, member));
        if (member.is_running) member.monitor.add_usage(before, after, seconds, view);
      }
      send_(reply);
    };
  });
}

void Crew::dump_stacks(const wire::StackRequest& request, const Environment& environment) {
  const std::vector<Process> descendants = read_descendants();
  std::vector<StackDumper::Target> targets;
  for (const int rank : request.ranks) {
    const auto found = members_.find(rank);
    if (found == members_.end() || !found->second.is_running) continue;
    targets.push_back({rank, found->second.monitor.main_process(descendants)});
  }
  stacks_.emplace(loop_, reaper_, environment, targets, request.seconds,
                  [this, id = request.id](std::vector<wire::RankStack> stacks) {
                    send_(wire::StackReply{id, std::move(stacks)});
                  });
}

void Crew::forward(int signal) {
  if (signal != SIGUSR1 && signal != SIGUSR2) throw protocol::ProtocolError("a signal that is not forwarded");
  const std::vector<Process> descendants = read_descendants();
  for (auto& [rank, member] : members_) {
    if (!member.is_running) continue;
    const pid_t own = member.worker.value().pid().value();
    std::set<pid_t> covered;
    for (const Process& process : family_of(descendants, own)) {
      const bool is_below_handler = covered.contains(process.parent);
      if (!is_below_handler && (process.handled_signals >> (signal - 1) & 1) == 0) continue;
      covered.insert(process.pid);
      if (!is_below_handler) ::kill(process.pid, signal);
    }
    if (covered.empty()) ::kill(own, signal);
  }
}

std::set<pid_t> Crew::begin_ending() {
  stacks_.reset();
  // What is on its way through a rank's own pipeline must get out before that is ended, however slow the reader.
  constexpr std::size_t kLastOutputBytes = std::size_t{2} << 20;
  widen_windows(members_.size() * kLastOutputBytes);
  std::set<pid_t> sessions;
  for (auto& [rank, member] : members_) {
    const auto pid = member.worker ? member.worker->pid() : std::nullopt;
    if (!pid) continue;
    sessions.insert(*pid);
    member.told_to_end = member.is_running && !read_process(*pid).value_or(Process{}).is_dying;
  }
  return sessions;
}

void Crew::finish() {
  for (auto& [rank, member] : members_) {
    if (member.worker) member.worker->finish();
  }
}

void Crew::report_end(wire::RankEnded ended) {
  Member& gone = member(ended.rank);
  // A hold that lasted until the exit ends now.
  gone.monitor.look(false);
  gone.is_running = false;
  ended.time = monotonic_seconds();
  ended.stopped = gone.told_to_end;
  // libhvd gives the peers an error itself, and skips MPI_Finalize on purpose after a failure.
  ended.skipped_mpi_finalize = gone.inside_mpi && !gone.monitor.has_had_session();
  ended.peer_loss = gone.monitor.peer_loss();
  const bool was_killed = ended.signal == SIGKILL || ended.code == exit_status::for_signal(SIGKILL);
  if (was_killed && !ended.stopped) ended.memory = oom_.verdict(Timer::Clock::now());
  send_(ended);
  on_exit_(ended.rank);
}

}  // namespace hvdrun
