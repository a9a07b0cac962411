#include "launcher/agent/workers/worker_launcher.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include "common/earlier_files.hpp"
#include "common/text.hpp"
#include "launcher/agent/rendezvous/mpi_environment.hpp"
#include "launcher/agent/workers/cpu_binding.hpp"
#include "launcher/base/horovod_output_files.hpp"
#include "launcher/os/interfaces.hpp"

namespace hvdrun {
namespace {

/// Not the timeline that the driver is writing, which has the job's id in its first event.
void keep_files_of_horovod(const SpawnRequest& request, const std::string& job_id) {
  std::vector<std::string> files = horovod_output_files(request.environment, request.directory);
  std::erase_if(files, [&](const std::string& path) {
    std::string start(512, '\0');
    std::error_code missing;
    if (std::filesystem::is_regular_file(path, missing)) std::ifstream(path).read(start.data(), std::ssize(start));
    return start.find(job_id) != std::string::npos;
  });
  keep_earlier_files(files);
}

}  // namespace

void WorkerLauncher::prepare(const wire::HostReport& report, JobCommand command) {
  command_ = std::move(command);
  command_.environment["PWD"] = command_.directory;
  agent_.offload([this, report]() -> Callback {
    HostTraits traits{agent_.directories.temporary(), agent_.directories.shared_memory(), report.usable_cores};
    read_host_traits(environment(), traits);
    traits.binding_domains = binding_domains(agent_.job.binding, report.cpus);
    return [this, traits] {
      traits_ = traits;
      start_when_prepared();
    };
  });
}

void WorkerLauncher::launch(SharedJobMap map, wire::Launch launch) {
  map_ = std::move(map);
  launch_ = std::move(launch);
  if (launch_.stdin_worker) stdin_worker_ = launch_.stdin_worker;
  expected_.reset();
  deferred_.clear();
  unstarted_ = {launch_.workers.begin(), launch_.workers.end()};
  std::erase_if(unstarted_, [this](int worker) { return workers_.at(worker).process.has_value(); });
  start_when_prepared();
}

void WorkerLauncher::expect(const wire::ExpectRanks& expected) {
  if (!launch_.workers.empty()) return;
  expected_ = wire::Launch{.network = expected.network, .workers = std::vector<int>(std::max(expected.slots, 0))};
  start_when_prepared();
}

JobCommand WorkerLauncher::command_for(const wire::Launch& launch) {
  if (!address_filter_ && has_other_address(launch.network, list_interface_addresses()))
    address_filter_.emplace(launch.network);
  JobCommand command = command_;
  add_host_defaults(command.environment, agent_.job, launch, traits_.value());
  if (address_filter_) address_filter_->add_variables(command.environment);
  return command;
}

void WorkerLauncher::start_when_prepared() {
  if (expected_ && traits_) workers_.standby().keep_for(command_for(*std::exchange(expected_, {})));
  if (unstarted_.empty() || !traits_) return;
  const bool is_any_active = std::ranges::any_of(unstarted_, [this](int worker) { return workers_.is_active(worker); });
  if (!offers_pmix() || !is_any_active) return start_workers();
  mpi_->pmix().prepare_generation([this] { start_workers(); });
}

void WorkerLauncher::start_workers() {
  const wire::JobSetup& job = agent_.job;
  const HostTraits& traits = traits_.value();
  const std::vector<RankPlace> places = rank_places(map_->ranks_per_node());
  const int size = static_cast<int>(places.size());
  const bool lacks_pmix = !map_->pmix_error.empty();

  const JobCommand command = command_for(launch_);
  if (job.standby) workers_.standby().keep_for(command);
  Environment environment = command.environment;
  add_controller_variables(environment, job.controller, lacks_pmix);
  if (offers_mpi()) add_mpi_defaults(environment, job, launch_, static_cast<int>(map_->nodes.size()), traits);
  if (offers_mpi() && lacks_pmix) disable_open_mpi(environment, why_no_open_mpi());

  for (const int worker : std::exchange(unstarted_, {})) {
    if (!workers_.is_active(worker)) continue;
    const int rank = workers_.rank_of(worker);
    const RankPlace& place = places[rank];
    SpawnRequest request{.command = command_.words, .environment = environment, .directory = command_.directory};
    if (offers_pmix()) overlay(request.environment, PmixService::server()->variables(rank));
    if (offers_mpi()) mpi_->add_pmi_variables(request.environment, worker);
    horovod_.add_variables(request.environment, worker);
    add_rank_variables(request.environment, job, agent_.host, *map_, rank, size, place);
    const wire::WorkerSlot& own = launch_.worker_slots[place.local_rank];
    if (!job.assigned.contains(protocol::kGpuVariable))
      request.environment[protocol::kGpuVariable] = std::to_string(own.gpu);
    if (!traits.binding_domains.empty()) {
      const int slots = std::ranges::max(launch_.worker_slots, {}, &wire::WorkerSlot::slot).slot + 1;
      request.cpus =
          traits.binding_domains[domain_of_rank(job.binding, own.slot, slots, traits.binding_domains.size())];
    }
    // libhvd keeps its earlier log itself.
    if (rank == 0 && !map_->has_used_libhvd) keep_files_of_horovod(request, job.job_id);
    workers_.start(worker, std::move(request), worker == stdin_worker_);
  }
  for (const Callback& work : std::exchange(deferred_, {})) work();
}

void WorkerLauncher::once_started(Callback work) {
  if (!unstarted_.empty()) return deferred_.push_back(std::move(work));
  work();
}

void WorkerLauncher::give_input(const std::string& bytes) {
  once_started([this, bytes] {
    if (!stdin_worker_ || !workers_.has(*stdin_worker_)) return;
    std::optional<Worker>& process = workers_.at(*stdin_worker_).process;
    if (process) process->give_input(bytes);
  });
}

void WorkerLauncher::explain_failure(wire::RankEnded& ended) const {
  const bool failed_in_open_mpi = contains_any(ended.last_errors, {"Local abort before MPI_INIT completed"});
  if (failed_in_open_mpi && !map_->pmix_error.empty()) ended.error.message = why_no_open_mpi();
}

}  // namespace hvdrun
