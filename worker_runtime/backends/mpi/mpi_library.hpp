#pragma once

#include <mpi.h>

#include <array>
#include <mutex>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/owning_process.hpp"

namespace hvd::detail {

/// With its header, a message stays under Open MPI's limit of 64 KiB for sending over TCP without a handshake.
inline constexpr std::size_t kSegmentBytes = std::size_t{63} << 10;

/// Throws an Error with MPI's own words. The session then makes no more calls of MPI, since any of them could move on
/// a transfer whose buffer has gone back to the program.
void check_mpi(int status);

/// For the buffer of an unfinished request. MPI keeps the request, so the buffer must last as long as the process.
template <class T>
void leave_to_mpi(std::vector<T> buffer) {
  static std::mutex guard;
  static auto& kept = *new std::vector<std::vector<T>>;
  const std::lock_guard lock(guard);
  kept.push_back(std::move(buffer));
}

/// Whether this rank reaches other hosts only by TCP: its host has no RDMA adapter, or Open MPI is told to keep off it.
bool mpi_has_only_tcp();

/// Throws UsageError if MPI has ended in this process.
void check_mpi_can_start();

/// MPI's process-wide state, which the backends of a session share.
class MpiLibrary : public BackendLibrary {
 public:
  explicit MpiLibrary(const BackendSettings& settings);
  ~MpiLibrary() override;

  bool allows_background_thread() const override { return allows_background_thread_; }
  void abandon() override { abandoned_ = true; }
  void keep_until_exit() override { is_kept_ = true; }
  bool is_thread_safe() const override { return !is_serialized_; }
  void before_finalize(std::function<void()> leave) override;
  bool abandoned() const;
  bool oversubscribed() const { return oversubscribed_; }

  /// Whether only one thread at a time may call MPI. Then no call that waits for a peer may be made under the lock.
  bool is_serialized() const { return is_serialized_; }
  /// To be held for every call of MPI. Throws Error if an earlier one has failed.
  std::unique_lock<std::mutex> lock_for_call();
  void free(MPI_Comm& comm);

  bool are_done(std::span<MPI_Request> requests, MPI_Status* statuses = MPI_STATUSES_IGNORE);
  /// Cannot be interrupted, since MPI would go on writing to the caller's buffer.
  void finish(std::span<MPI_Request> requests);

  /// Our kernels as MPI operations. MPI's own lack the 16-bit floats, and differ between CPUs on overflow and NaN.
  MPI_Op operation(Reduction reduction) const;

 private:
  OwningProcess process_;
  bool oversubscribed_;
  bool started_here_ = false;
  bool is_kept_ = false;
  bool is_serialized_ = false;
  bool allows_background_thread_ = false;
  std::atomic<bool> abandoned_ = false;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  bool finalizing_ = false;
  std::function<void()> leave_;
  std::mutex mutex_;
  std::array<MPI_Op, kDTypes * kReduceOps> operations_{};
};

}  // namespace hvd::detail
