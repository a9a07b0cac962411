#include "worker_runtime/session/group.hpp"

#include <fmt/core.h>

#include <hvd/error.hpp>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

std::optional<int> background_core(const GroupContext& context, int job_rank) {
  const std::vector<int>& cores = context.tunables.thread_cores;
  if (cores.empty()) return std::nullopt;
  const int local_rank = cores.size() == 1 ? 0 : Topology(context.hosts, job_rank).local_rank;
  if (local_rank < std::ssize(cores)) return cores[local_rank];
  context.log.write(LogLevel::warning, fmt::format("--thread-affinity has no core for local rank {}", local_rank));
  return std::nullopt;
}

}  // namespace

void Group::open(std::unique_ptr<Backend> backend, const GroupContext& context) {
  std::vector<int> hosts;
  for (const int member : members_) hosts.push_back(context.hosts[member]);
  const Topology topology(hosts, backend->rank());
  collectives_ = std::make_unique<HierarchicalCollectives>(std::move(backend), topology, context.tunables.shared,
                                                           context.resources, interruption_, context.log);
  std::unique_ptr<TuningRun> tuning;
  const bool is_tuned = context.tunables.autotune && id_ == protocol::kWorldGroup;
  if (is_tuned && topology.rank == 0) {
    tuning = std::make_unique<TuningRun>(context.tunables, *collectives_, progress_writer().rank_writer(), context.log);
    if (context.generation == 0) tuning->write_log();
  }
  gpu_ = context.gpu;
  gpu_executor_.emplace(*gpu_, context.tunables.shared, *collectives_, interruption_, progress_writer(), context.log);
  auto runner = std::make_unique<RoundRunner>(*collectives_, *gpu_executor_, context.tunables.shared, std::move(tuning),
                                              context.host, progress_writer().rank_writer().recorder(), context.log);
  const Milliseconds cycle(context.tunables.cycle_ms(topology.host_count() > 1));
  // A trial has one cycle time for all operations.
  const Milliseconds gpu_cycle = is_tuned ? cycle : Milliseconds(context.tunables.cycle_ms(false));
  EngineSettings settings{cycle, gpu_cycle, context.background_threads,
                          background_core(context, members_[topology.rank]), members_};
  if (context.has_left) settings.has_left = [this, &context](int rank) { return context.has_left(members_[rank]); };
  engine_ = std::make_shared<Engine>(*collectives_, *gpu_executor_, std::move(runner), interruption_, progress_writer(),
                                     std::move(settings), context.log);
  topology_ = topology;
  is_open_ = true;
}

void Group::on_departure(int rank, bool grace_expired) {
  const bool is_member = id_ == protocol::kWorldGroup || std::binary_search(members_.begin(), members_.end(), rank);
  if (!is_member) return;
  // hvdrun ends a transfer that waits for this member, since MPI cannot.
  if (progress_writer_) progress_writer_->note_gone(rank);
  if (!grace_expired) return interruption_.set_due();
  interruption_.raise(fmt::format("rank {} has exited, or left its session, without taking part", rank));
}

void Group::close() {
  if (engine_) engine_->stop();
  gpu_executor_.reset();
  collectives_.reset();
}

const Topology& Group::topology() const {
  if (topology_) return *topology_;
  throw UsageError(
      fmt::format("this rank is not in the process set {{{}}}; ask included() first", common::number_ranges(members_)));
}

Engine& Group::engine() {
  topology();
  return *engine_;
}

}  // namespace hvd::detail
