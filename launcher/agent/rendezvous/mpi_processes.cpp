#include "launcher/agent/rendezvous/mpi_processes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/agent/workers/process_table.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxMemoryMapBytes = std::size_t{16} << 20;

bool holds_socket(pid_t pid, ino_t socket) {
  namespace fs = std::filesystem;
  const fs::path wanted = fmt::format("socket:[{}]", socket);
  std::error_code ignored;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", pid), ignored), end; entry != end;
       entry.increment(ignored)) {
    if (fs::read_symlink(entry->path(), ignored) == wanted) return true;
  }
  return false;
}

std::optional<Process> holder_among(const std::vector<Process>& processes, ino_t socket) {
  const auto found = std::ranges::find_if(processes, [&](const Process& one) { return holds_socket(one.pid, socket); });
  return found != processes.end() ? std::optional(*found) : std::nullopt;
}

std::optional<Process> socket_holder(pid_t rank_process, ino_t socket) {
  if (auto holder = holder_among(read_tree(rank_process), socket)) return holder;
  // This is far slower, but also finds orphans and the children of other threads.
  return holder_among(read_descendants(), socket);
}

bool has_loaded_mpi(pid_t pid) {
  const auto map = try_read_file(fmt::format("/proc/{}/maps", pid), kMaxMemoryMapBytes);
  return map && map->find("/libmpi") != std::string::npos;
}

wire::MpiCaller describe_caller(const Process& process) {
  wire::MpiCaller caller{.pid = process.pid, .process_chain = {process.name}};
  for (auto parent = read_process(process.parent); parent && parent->pid != ::getpid();
       parent = read_process(parent->parent)) {
    caller.process_chain.insert(caller.process_chain.begin(), parent->name);
    if (has_loaded_mpi(parent->pid)) caller.descends_from_mpi_program = true;
  }
  return caller;
}

bool is_alive(pid_t pid) {
  const auto process = read_process(pid);
  return process && !process->is_dying;
}

}  // namespace

bool MpiProcesses::admit(int rank, std::optional<ino_t> socket) {
  const LocalWorker* worker = workers_.running_rank(rank);
  const std::optional<Process> process =
      worker != nullptr && socket ? socket_holder(worker->pid(), *socket) : std::nullopt;
  if (!process) {
    by_rank_.erase(rank);
    return true;
  }
  Admitted& admitted = by_rank_[rank];
  const wire::MpiCaller& first = admitted.caller;
  if (first.pid == 0 || first.pid == process->pid || admitted.has_finalized || !is_alive(first.pid)) {
    admitted = {describe_caller(*process)};
    return true;
  }
  log(rank, fmt::format(
                "hvdrun: killed child process {} ({}): it called MPI_Init while process {} ({}) of the same "
                "rank is connected to MPI. To run it as an MPI job of its own, start it without the variables OMPI_*, "
                "PMIX_* and PMI_*",
                process->pid, printable(process->name), first.pid, printable(first.process_chain.back())));
  // If it were only refused, Open MPI 5 would run it as a job of one, in its parent's shared memory files.
  ::kill(process->pid, SIGKILL);
  return false;
}

void MpiProcesses::initializing(int rank) {
  if (LocalWorker* worker = workers_.running_rank(rank)) worker->is_inside_mpi = true;
  send(wire::MpiInitStarted{.rank = rank, .caller = by_rank_[rank].caller});
}

void MpiProcesses::finalized(int rank) {
  if (LocalWorker* worker = workers_.running_rank(rank)) worker->is_inside_mpi = false;
  by_rank_[rank].has_finalized = true;
}

void MpiProcesses::aborted(int rank, int code, std::string message) {
  LocalWorker* worker = workers_.running_rank(rank);
  send(wire::RankAborted{rank, code, std::move(message),
                         worker != nullptr ? worker->process.value().last_errors() : ""});
}

void MpiProcesses::log(int rank, std::string_view text) {
  if (LocalWorker* worker = workers_.running_rank(rank)) worker->process.value().add_errors(text);
}

}  // namespace hvdrun
