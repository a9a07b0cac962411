#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <hvd/call.hpp>
#include <hvd/handle.hpp>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "common/small_vector.hpp"
#include "worker_runtime/backends/gpu.hpp"
#include "worker_runtime/negotiation/requests.hpp"
#include "worker_runtime/progress/progress_writer.hpp"

namespace hvd::detail {

class Engine;

/// Of an operation on the GPU.
struct GpuInput {
  std::shared_ptr<Gpu> gpu;
  std::vector<void*> streams;     ///< The buffers'.
  std::vector<GpuHandle> events;  ///< The buffers are ready once these have happened.
  std::list<GpuBlock> copies;
};

struct TensorMemory {
  Bytes input;                  ///< Only read, unless it is the output too.
  std::optional<Bytes> output;  ///< None where this rank drops the result, or allocates it.
};

/// How far an operation has got, or how far the program needs it to get.
enum class Stage : std::uint8_t {
  submitted,
  enqueued,  ///< All that is left of it is in GPU streams. Only some operations have this stage.
  done
};

using DoneCallback = std::function<void(std::exception_ptr)>;

/// One call on one rank, from its submission to its end. Every request that an engine submits is one.
struct Operation : Request {
  common::SmallVector<TensorMemory> memory;  ///< One for each tensor of the signature.
  std::vector<std::size_t> sent_rows;        ///< By rank, in an alltoall, a gather or a scatter.
  Allocator allocate;
  bool takes_any_rows = false;     ///< A recv with an allocator.
  bool is_held_by_caller = false;  ///< The call returns only when it is done, so its buffers cannot be taken back.
  std::unique_ptr<GpuInput> gpu_input;
  std::function<void()> action;  ///< Of a change to the process sets.

  // These belong to the thread that carries it out.
  Bytes result;
  std::size_t result_rows = 0;
  std::vector<std::size_t> received_rows;
  int result_rank = -1;
  std::exception_ptr result_error;  ///< There was no place for the result. The other ranks get theirs.
  std::size_t parts_left = 0;
  std::vector<std::vector<std::byte>> copies;  ///< Memory of its own, in place of the caller's.
  std::uint64_t gpu_round = 0;                 ///< Its number among the EnqueuedRounds.
  std::vector<GpuHandle> gpu_ends;             ///< Once it is enqueued, the result is there when these have happened.
  protocol::Instant gpu_ended_at = 0;          ///< Only with a recorder.

  // The rest is the engine's, under its mutex.
  std::shared_ptr<Engine> engine;
  GroupProgressWriter::Entry progress_entry = GroupProgressWriter::kUnlisted;
  protocol::Span span;  ///< It begins only if there is a recorder.
  std::vector<DoneCallback> callbacks;
  std::size_t pending_index = 0;
  bool in_transfer = false;
  bool is_enqueued = false;
  Stage needed = Stage::submitted;
  std::atomic<bool> is_left_to_stream = false;  ///< A stream of the program's waits for it, in the host's place.
  int waiters = 0;
  bool holds_name = false;
  bool detached = false;
  std::uint64_t errors_thrown_before = 0;  ///< By the communicator, when this was submitted.
  bool is_given_up = false;                ///< It was detached because of another operation's error.
  bool failed_by_close = false;            ///< Together with all that was pending.
  bool peer_has_left = false;              ///< The reason why a send or recv failed.
  std::exception_ptr error;
  std::atomic<bool> done = false;         ///< Once set, the error and the result no longer change.
  std::atomic<bool> was_awaited = false;  ///< A wait has seen it done, so a further one has nothing to do.
  std::atomic<bool> error_seen = false;

  /// For an operation that learns the size of its result on the way: the caller's output, or else new memory.
  Bytes allocate_result(std::size_t rows);
  /// From now on it touches none of the caller's memory.
  void release_buffers();

 private:
  Bytes allocate_own(std::size_t bytes);
};

using OperationPtr = std::shared_ptr<Operation>;

}  // namespace hvd::detail
