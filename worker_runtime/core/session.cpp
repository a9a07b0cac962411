#include <atomic>
#include <hvd/error.hpp>
#include <hvd/session.hpp>
#include <map>

#include "common/environment.hpp"
#include "worker_runtime/backends/mpi/mpi_backend.hpp"
#include "worker_runtime/core/group.hpp"

namespace hvd {
namespace {

std::atomic<bool> session_exists;

detail::Group join_job() {
  if (!detail::mpi_is_wanted()) {
    if (common::lookup(common::read_environment(), "HOROVOD_SIZE").value_or("1") == "1") return {};
    throw UsageError("this job has several ranks but no MPI, which libhvd needs; start it with hvdrun --mpi");
  }
  detail::Group group{detail::open_mpi_backend()};
  const std::vector<int> hosts = group.backend->hosts();
  group.rank = group.backend->rank();
  group.size = static_cast<int>(hosts.size());
  std::map<int, int> ranks_on;
  for (int rank = 0; rank < group.size; ++rank) {
    if (rank == group.rank) group.local_rank = ranks_on[hosts[rank]];
    ++ranks_on[hosts[rank]];
  }
  group.local_size = ranks_on[hosts[group.rank]];
  group.cross_size = 0;
  for (const auto& [host, count] : ranks_on) {
    if (host == hosts[group.rank]) group.cross_rank = group.cross_size;
    if (count > group.local_rank) ++group.cross_size;
  }
  return group;
}

}  // namespace

struct Session::State {
  detail::Group group = join_job();
  Communicator world{group};
};

Session::Session() {
  if (session_exists) throw UsageError("this process has a hvd::Session already");
  state_ = std::make_unique<State>();
  session_exists = true;
}

Session::~Session() { session_exists = false; }

Communicator& Session::world() { return state_->world; }

}  // namespace hvd
