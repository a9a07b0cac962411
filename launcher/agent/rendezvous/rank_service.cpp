#include "launcher/agent/rendezvous/rank_service.hpp"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "launcher/agent/rendezvous/mpi_environment.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"
#include "launcher/agent/workers/cpu_binding.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

std::vector<int> ranks_per_node(const wire::JobMap& map) {
  std::vector<int> counts;
  counts.reserve(map.nodes.size());
  for (const wire::Node& node : map.nodes) counts.push_back(node.ranks);
  return counts;
}

}  // namespace

RankService::RankService(Context context, Environment environment)
    : context_(std::move(context)),
      environment_(std::move(environment)),
      local_workers_(context_.loop, context_.reaper, context_.job, context_.directories.temporary(), context_.send,
                     [this](int worker) { on_exit(worker); }),
      sessions_(context_.loop, context_.directories.temporary(), local_workers_, context_.send),
      mpi_processes_(local_workers_, context_.send),
      // Under MPI, no worker outlives its generation.
      horovod_(context_.loop, local_workers_, context_.send,
               context_.job.is_elastic && context_.job.controller == wire::Controller::gloo) {
  environment_[protocol::kAgentSocketVariable] = sessions_.socket_path();
  if (!context_.job.serves_mpi) return;
  pmi_.emplace(context_.loop, local_workers_, mpi_processes_, context_.send, context_.job.job_id);
  PmixServer::configure_process(environment_);
  pmix_.emplace(context_.loop, mpi_processes_, context_.send, context_.job.job_id, context_.host,
                context_.directories.temporary());
}

void RankService::get_ready(const std::string& working_directory) {
  environment_["PWD"] = working_directory;
  context_.prepare([this, binding = context_.job.binding]() -> Callback {
    HostTraits traits{context_.directories.temporary(), context_.directories.shared_memory()};
    read_host_traits(environment_, traits);
    if (pmix_) pmix_->start();
    auto domains = binding == wire::Binding::none ? std::vector<std::vector<int>>{} : binding_domains(binding);
    return [this, traits, domains] {
      traits_ = traits;
      domains_ = domains;
      register_when_ready();
    };
  });
}

std::set<pid_t> RankService::begin_ending() {
  is_ending_ = true;
  if (pmi_) pmi_->remove_shared_memory_files();
  return local_workers_.begin_ending();
}

void RankService::on_exit(int worker) {
  sessions_.worker_exited(worker);
  // A rank that was still in MPI_Init may have made them since the job began to end.
  if (pmi_ && is_ending_) pmi_->remove_shared_memory_files();
}

void RankService::launch(wire::JobMap map, wire::Launch launch) {
  const std::vector<int> counts = ranks_per_node(map);
  if (launch.node < 0 || launch.node >= std::ssize(counts) || counts[launch.node] != std::ssize(launch.workers) ||
      launch.seats.size() != launch.workers.size()) {
    throw protocol::ProtocolError("a bad launch");
  }
  if (is_ending_) return;
  map_ = std::move(map);
  launch_ = std::move(launch);
  unstarted_.clear();
  until_started_.clear();
  int rank = std::reduce(counts.begin(), counts.begin() + launch_.node);
  for (const int worker : launch_.workers) {
    if (local_workers_.appoint(worker, rank++, launch_.network.interface)) unstarted_.insert(worker);
  }
  mpi_processes_.begin_generation();
  if (pmix_) pmix_->begin_generation(map_.generation, launch_.node, std::reduce(counts.begin(), counts.end()));
  if (pmi_) pmi_->begin_generation(map_.generation, launch_.node, counts, launch_.workers);
  horovod_.begin_generation(map_.generation, rank_places(counts), launch_.workers);
  sessions_.begin_generation({.generation = map_.generation,
                              .ranks_per_host = counts,
                              .address = launch_.network.address,
                              .shared_memory_directory = context_.directories.shared_memory(),
                              .oversubscribed = launch_.oversubscribed,
                              .can_recover = context_.job.can_recover},
                             launch_.workers);
  register_when_ready();
}

void RankService::register_when_ready() {
  if (unstarted_.empty() || !traits_ || is_ending_) return;
  if (!offers_mpi()) return start_workers({});
  context_.prepare([this, &server = *pmix_, map = map_, node = launch_.node]() -> Callback {
    return [this, generation = map.generation, variables = server.register_job(map, node)] {
      if (generation == map_.generation) start_workers(variables);
    };
  });
}

void RankService::start_workers(const std::vector<Environment>& pmix_variables) {
  const wire::JobSetup& job = context_.job;
  Environment environment = environment_;
  add_host_defaults(environment, job, launch_, traits_.value());
  if (offers_mpi()) add_mpi_defaults(environment, job, launch_, static_cast<int>(map_.nodes.size()), traits_.value());
  const std::vector<RankPlace> places = rank_places(ranks_per_node(map_));
  for (const int worker : std::exchange(unstarted_, {})) {
    if (!local_workers_.is_wanted(worker)) continue;
    const int rank = local_workers_.rank_of(worker);
    const RankPlace& place = places[rank];
    SpawnRequest request{.command = job.command, .environment = environment, .directory = environment.at("PWD")};
    if (offers_mpi()) {
      overlay(request.environment, pmix_variables.at(place.local_rank));
      pmi_.value().add_variables(request.environment, worker);
    }
    horovod_.add_variables(request.environment, worker);
    add_rank_variables(request.environment, job, context_.host, map_, rank, static_cast<int>(places.size()), place);
    const wire::Seat& seat = launch_.seats[place.local_rank];
    if (!job.assigned.contains(protocol::kGpuVariable))
      request.environment[protocol::kGpuVariable] = std::to_string(seat.gpu);
    if (!domains_.empty()) {
      const int slots = std::ranges::max(launch_.seats, {}, &wire::Seat::slot).slot + 1;
      request.cpus = domains_[domain_of_rank(job.binding, seat.slot, slots, domains_.size())];
    }
    local_workers_.start(worker, std::move(request));
  }
  for (const Callback& deferred : std::exchange(until_started_, {})) deferred();
}

void RankService::once_started(Callback work) {
  if (!unstarted_.empty()) return until_started_.push_back(std::move(work));
  work();
}

void RankService::on(const wire::Retire& retire) {
  local_workers_.cancel_stacks();
  local_workers_.retire(retire.workers, [this, workers = retire.workers](bool are_gone) {
    if (!are_gone) throw std::runtime_error("a process that was to end is stuck in the kernel");
    if (local_workers_.is_empty() && !is_ending_) remove_mpi_files();
    horovod_.forget(workers);
    context_.send(wire::Retired{workers});
  });
  turn_away_dismissed();
}

void RankService::turn_away_dismissed() {
  sessions_.turn_away_dismissed();
  horovod_.turn_away_dismissed();
}

/// Killed ranks leave their shared memory and session directories, which would pile up over the restarts.
void RankService::remove_mpi_files() const {
  namespace fs = std::filesystem;
  if (pmi_) pmi_->remove_shared_memory_files();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(context_.directories.shared_memory(), ignored)) {
    fs::remove_all(entry, ignored);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(context_.directories.temporary(), ignored)) {
    if (entry.path().filename().string().starts_with("ompi.")) fs::remove_all(entry, ignored);
  }
}

void RankService::on(const protocol::GenerationOver& over) {
  local_workers_.cancel_stacks();
  sessions_.handle(over);
  horovod_.handle(over);
}

void RankService::on(const protocol::ChangeDue& due) {
  sessions_.handle(due);
  horovod_.handle(due);
}

void RankService::on(const protocol::StoreEntry& entry) {
  if (entry.key.starts_with(HorovodServer::kPrefix)) return horovod_.handle(unpacked(entry));
  sessions_.handle(unpacked(entry));
}

void RankService::on(wire::Input input) {
  once_started([this, input = std::move(input)] { local_workers_.give_input(input.bytes); });
}

void RankService::on(const wire::FenceDone& done) {
  if (pmi_ && done.name == PmiServer::kFence) return pmi_->handle(done);
  if (done.name.starts_with(HorovodServer::kPrefix)) return horovod_.handle(done);
  if (done.name.empty() || done.name.starts_with(PmixServer::kGroupFences)) return pmix().handle(done);
  sessions_.handle(done);
}

void RankService::on(const wire::FetchRequest& request) {
  once_started([this, request] { pmix().handle(request); });
}

void RankService::on(const wire::Forward& forward) {
  once_started([this, forward] { local_workers_.forward(forward.signal); });
}

PmixServer& RankService::pmix() {
  if (!pmix_) throw protocol::ProtocolError("a message for PMIx, which this job does not use");
  return *pmix_;
}

}  // namespace hvdrun
