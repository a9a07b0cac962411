// What the runtime needs of CUDA and NCCL, without their types. Failures are hvd::Errors that name the host.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/gpu_transfer.hpp"
#include "worker_runtime/backends/owning_process.hpp"

namespace hvd::detail {

/// Owns a stream or an event, and keeps its GPU open.
using GpuHandle = std::shared_ptr<void>;

/// Bytes, and the rank that they come from or go to.
struct Piece {
  Bytes data;
  int rank = 0;
};
using Pieces = std::span<const Piece>;

/// An NCCL communicator on one stream. A call returns once its work is in that stream. Destroying it aborts the work,
/// and may wait for the work of every other one in the process.
class GpuCommunicator : common::NonMovable {
 public:
  /// Its group.
  struct Owner {
    /// Returns once the condition holds, or throws.
    std::function<void(const std::function<bool()>& condition)> wait_until;
    std::function<void(const std::string&)> warn;
    Interruption& interruption;  ///< It tells whether a peer has gone.
  };

  virtual ~GpuCommunicator() = default;

  static constexpr bool can_reduce(Reduction reduction) {
    // NCCL has no 16-bit integers, and its min and max drop a NaN.
    return reduction.op != Op::adasum && reduction.type != DType::int16 && reduction.type != DType::uint16 &&
           !(is_floating(reduction.type) && (reduction.op == Op::min || reduction.op == Op::max));
  }

  /// `result` may be `input`.
  virtual void allreduce(ConstBytes input, Bytes result, Reduction reduction) = 0;
  /// Each piece is reduced into the `result` of its rank, which may be that piece. A rank has at most one.
  virtual void reduce(Pieces pieces, Bytes result, Reduction reduction) = 0;
  /// Each piece becomes what it is on its rank.
  virtual void broadcast(Pieces pieces) = 0;
  virtual void exchange(Pieces sent, Pieces received) = 0;
  /// Throws if work has failed meanwhile: PeerLostError where a peer or the network is the cause. All calls do.
  virtual void check() = 0;
};

/// Safe from any thread. No call waits for the whole device.
class Gpu : common::NonMovable {
 public:
  static constexpr std::size_t kIdBytes = 128;

  virtual ~Gpu() = default;

  /// Equal for ranks that NCCL takes to be on one GPU.
  virtual std::string identity() const = 0;
  /// Whether NCCL has been told to keep its communicators' kernels in the order of their launch.
  virtual bool nccl_orders_launches() const = 0;
  /// Throws UsageError if an operation cannot take this buffer.
  virtual void check_buffer(ConstBytes buffer, void* stream) const = 0;

  virtual GpuHandle new_stream() = 0;
  virtual GpuHandle record_event(void* stream) = 0;
  virtual GpuHandle record_timed_event(void* stream) = 0;
  /// How long ago each of these timed events has happened.
  virtual std::vector<std::chrono::nanoseconds> ages_of(std::span<const GpuHandle> events) = 0;
  virtual bool is_complete(const GpuHandle& event) const = 0;
  virtual void enqueue_wait(void* stream, const GpuHandle& event) const = 0;
  virtual void enqueue_clear(void* stream, Bytes data) const = 0;
  virtual void enqueue_transfers(void* stream, std::span<const Transfer> transfers) const = 0;
  /// Until the stream is empty or broken.
  virtual void drain(void* stream) const noexcept = 0;

  /// A stream that never has to wait for anything.
  virtual void* idle_stream() const = 0;
  /// Between any two memories, after the stream's work. Waits.
  virtual void copy(void* stream, Bytes to, ConstBytes from) const = 0;
  /// Host memory for copy(), which is pinned unless it is very large.
  virtual std::shared_ptr<const Bytes> borrow_staging(std::size_t bytes) = 0;
  /// Ready for any stream.
  virtual Bytes allocate(std::size_t bytes) const = 0;
  virtual void enqueue_free(void* stream, Bytes memory) const noexcept = 0;

  virtual std::string new_id() const = 0;
  virtual std::unique_ptr<GpuCommunicator> connect(const std::string& id, int rank, int size, void* stream,
                                                   GpuCommunicator::Owner owner) = 0;
};

/// Loads the libraries. `index` counts the GPUs that this process can see.
std::shared_ptr<Gpu> open_gpu(int index, const std::string& host);
/// Throws UsageError if the memory is on no GPU.
std::shared_ptr<Gpu> open_gpu_holding(ConstBytes memory, const std::string& host);
/// 0 in a build without NCCL.
int built_nccl_version();

/// Owns memory on a GPU.
class GpuBlock : common::NonMovable {
 public:
  GpuBlock(std::shared_ptr<Gpu> gpu, std::size_t bytes)
      : gpu_(std::move(gpu)), stream_(gpu_->idle_stream()), bytes_(gpu_->allocate(bytes)) {}
  ~GpuBlock() { gpu_->enqueue_free(stream_, bytes_); }

  const OwningProcess& process() const { return process_; }
  Gpu& gpu() const { return *gpu_; }
  Bytes bytes() const { return bytes_; }
  void* stream() const { return stream_; }
  /// It is then freed after that stream's work.
  void set_stream(void* stream) { stream_ = stream; }

 private:
  OwningProcess process_;
  std::shared_ptr<Gpu> gpu_;
  void* stream_;
  Bytes bytes_;
};

}  // namespace hvd::detail
