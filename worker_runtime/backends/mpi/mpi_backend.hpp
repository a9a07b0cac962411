#pragma once

#include <memory>
#include <vector>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

struct MpiSettings {
  bool threads_disabled = false;
  bool oversubscribed = false;
  int ranks = 0;  ///< Of the job, if the launcher has said.
};

/// MPI lives until this and every backend are gone. It is then ended, if it was started here.
class MpiControl : common::NonMovable {
 public:
  virtual ~MpiControl() = default;

  virtual bool allows_background_thread() const = 0;
  /// From now on no destructor makes an MPI call that could wait for the other ranks.
  virtual void abandon() = 0;
  /// For a program that calls MPI_Finalize while its session lives. `leave` must destroy the backends and this.
  virtual void before_finalize(std::function<void()> leave) = 0;
};

struct MpiWorld {
  std::shared_ptr<MpiControl> control;
  std::unique_ptr<Backend> backend;  ///< On a communicator of its own, apart from the program's.
  std::vector<int> hosts;            ///< By rank, a number that the ranks of one host share.
};

/// Whether a launcher or the program itself has set MPI up.
bool mpi_is_wanted();
/// Throws UsageError if not.
void check_mpi_can_start();
MpiWorld open_mpi_world(MpiSettings settings, Interruption& interruption);

}  // namespace hvd::detail
