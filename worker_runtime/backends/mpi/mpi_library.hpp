#pragma once

#include <mpi.h>

#include <array>
#include <mutex>

#include "worker_runtime/backends/mpi/mpi_backend.hpp"

namespace hvd::detail {

/// Throws an Error with MPI's own words.
void check_mpi(int status);

/// MPI's process-wide state, which the backends of a session share.
class MpiLibrary : public MpiControl {
 public:
  explicit MpiLibrary(MpiSettings settings);
  ~MpiLibrary() override;

  bool allows_background_thread() const override { return allows_background_thread_; }
  void abandon() override { abandoned_ = true; }
  void before_finalize(std::function<void()> leave) override;
  bool abandoned() const { return abandoned_; }
  bool oversubscribed() const { return settings_.oversubscribed; }

  /// Whether threads must take turns. Then no call that waits for a peer may be made while holding the turn.
  bool takes_turns() const { return takes_turns_; }
  std::unique_lock<std::mutex> turn() {
    return takes_turns_ ? std::unique_lock(turn_) : std::unique_lock<std::mutex>();
  }

  /// Our kernels as MPI operations. MPI's own lack the 16-bit floats, and differ between CPUs on overflow and NaN.
  MPI_Op operation(Reduction reduction) const;

 private:
  MpiSettings settings_;
  bool started_here_ = false;
  bool takes_turns_ = false;
  bool allows_background_thread_ = false;
  std::atomic<bool> abandoned_ = false;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  bool finalizing_ = false;
  std::function<void()> leave_;
  std::mutex turn_;
  std::array<MPI_Op, kDataTypes * kReduceOps> operations_{};
};

}  // namespace hvd::detail
