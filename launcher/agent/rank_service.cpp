#include "launcher/agent/rank_service.hpp"

#include <filesystem>
#include <numeric>
#include <stdexcept>

#include "launcher/agent/rendezvous/store_packing.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {

RankService::RankService(const AgentContext& agent, const Environment& environment)
    : agent_(agent),
      mpi_(agent.job.serves_mpi ? std::make_unique<MpiService>(agent, workers_, environment) : nullptr),
      hooks_(agent.job.python_hook ? std::make_unique<HookServer>(agent, workers_, traces_) : nullptr),
      launcher_(agent, workers_, horovod_, mpi_.get()) {}

void RankService::prepare(const wire::HostReport& report, JobCommand command) {
  command.environment[protocol::kAgentSocketVariable] = sessions_.socket_path();
  if (hooks_) hooks_->prepare(command);
  launcher_.prepare(report, std::move(command));
}

void RankService::add_to(wire::AgentKeepalive& keepalive) {
  monitor_.add_to(keepalive);
  if (agent_.job.can_recover) keepalive.commit = commits_.newest();
}

void RankService::launch(SharedJobMap map, wire::Launch launch) {
  const std::vector<int> counts = map->ranks_per_node();
  if (launch.node < 0 || launch.node >= std::ssize(counts) || counts[launch.node] != std::ssize(launch.workers) ||
      launch.worker_slots.size() != launch.workers.size()) {
    throw protocol::ProtocolError("a bad launch");
  }
  if (is_ending_) return;
  int rank = std::reduce(counts.begin(), counts.begin() + launch.node);
  for (const int worker : launch.workers) {
    workers_.assign_rank(worker, rank, launch.network.interface);
    ++rank;
  }
  if (mpi_) mpi_->begin_generation(map, launch);
  if (hooks_) hooks_->begin_generation(std::reduce(counts.begin(), counts.end()));
  horovod_.begin_generation(map->generation, rank_places(counts), launch.workers);
  sessions_.begin_generation({.generation = map->generation,
                              .ranks_per_host = counts,
                              .address = launch.network.address,
                              .shared_memory_directory = agent_.directories.shared_memory(),
                              .oversubscribed = launch.oversubscribed,
                              .can_recover = agent_.job.can_recover,
                              .has_checkpoints = agent_.job.has_checkpoints},
                             launch.workers);
  launcher_.launch(std::move(map), std::move(launch));
}

void RankService::on_exit(wire::RankEnded ended) {
  if (hooks_) hooks_->drain(ended.worker);
  monitor_.add_to(ended);
  launcher_.explain_failure(ended);
  ended.commit = commits_.newest_of(ended.worker);
  commits_.ended(ended.worker);
  agent_.send(ended);
  sessions_.worker_exited(ended.worker);
  // A rank that was still in MPI_Init may have created files since the job began to end.
  if (mpi_ && is_ending_) mpi_->remove_mpich_files();
}

void RankService::on(const wire::Retire& retire) {
  monitor_.cancel_stacks();
  workers_.retire(retire.workers, [this, workers = retire.workers](bool are_gone) {
    if (!are_gone) throw std::runtime_error("a process that was to end is stuck in the kernel");
    on_retired(workers);
  });
  refuse_stopping_workers();
}

void RankService::on_retired(const std::vector<int>& workers) {
  for (const int worker : workers) {
    commits_.retire(worker);
    traces_.close(worker);
  }
  horovod_.forget(workers);
  // The files of killed ranks would pile up over the restarts.
  if (workers_.all().empty() && !is_ending_) {
    if (mpi_) mpi_->remove_files();
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(agent_.directories.shared_memory(), ignored)) {
      std::filesystem::remove_all(entry, ignored);
    }
  }
  agent_.send(wire::Retired{workers});
}

std::set<pid_t> RankService::begin_ending() {
  is_ending_ = true;
  monitor_.cancel_stacks();
  if (mpi_) mpi_->remove_mpich_files();
  return workers_.begin_ending();
}

void RankService::refuse_stopping_workers() {
  sessions_.refuse_stopping_workers();
  horovod_.refuse_stopping_workers();
}

void RankService::flush() {
  traces_.close_all();
  workers_.flush_output();
}

void RankService::on(const protocol::GenerationOver& over) {
  monitor_.cancel_stacks();
  sessions_.handle(over);
  horovod_.handle(over);
}

void RankService::on(const protocol::HostsUpdated& due) {
  sessions_.handle(due);
  horovod_.handle(due);
}

void RankService::on(const protocol::StoreEntry& entry) {
  if (entry.key.starts_with(HorovodServer::kPrefix)) return horovod_.handle(unpacked(entry));
  sessions_.handle(unpacked(entry));
}

void RankService::on(const wire::FenceDone& done) {
  if (mpi_ && MpiService::owns_fence(done.name)) return mpi_->handle(done);
  if (done.name.starts_with(HorovodServer::kPrefix)) return horovod_.handle(done);
  sessions_.handle(done);
}

void RankService::on(const wire::FetchRequest& request) {
  if (!mpi_) throw protocol::ProtocolError("a fetch in a job without MPI");
  launcher_.once_started([this, request] { mpi_->pmix().handle(request); });
}

void RankService::on(const wire::TracebackAnswer& answer) {
  if (hooks_) hooks_->handle(answer);
}

void RankService::on(const wire::ForwardSignal& forward) {
  launcher_.once_started([this, forward] { workers_.forward(forward.signal); });
}

}  // namespace hvdrun
