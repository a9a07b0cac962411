#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <hvd/handle.hpp>
#include <list>
#include <memory>
#include <vector>

#include "worker_runtime/backends/gpu.hpp"
#include "worker_runtime/negotiation/requests.hpp"
#include "worker_runtime/progress/progress_writer.hpp"

namespace hvd::detail {

class Engine;

/// Of an operation on the GPU.
struct GpuInput {
  std::shared_ptr<Gpu> gpu;
  std::vector<GpuHandle> events;  ///< The buffers are ready once these have happened.
  std::list<GpuBlock> copies;
};

/// One call on one rank: its request, its buffers and its fate. Every ticket that an engine submits is one.
struct Operation : Request {
  std::vector<Bytes> buffers;  ///< One for each tensor of the signature.
  std::vector<std::size_t> splits;
  std::shared_ptr<ResultSink> sink;
  std::unique_ptr<GpuInput> gpu_input;
  std::function<void()> action;  ///< Of a change to the process sets.

  // The rest is the engine's, under its mutex.
  std::shared_ptr<Engine> engine;
  std::vector<std::vector<std::byte>> copies;  ///< The buffers, once the caller has taken its own away.
  GroupProgressWriter::Entry shown_as = GroupProgressWriter::kUnlisted;
  protocol::Span span;  ///< It begins only if there is a recorder.
  std::size_t parts_left = 0;
  bool in_transfer = false;
  bool awaited = false;
  bool holds_name = false;
  bool detached = false;
  std::uint64_t errors_thrown_before = 0;  ///< By the engine, when this was submitted.
  bool is_given_up = false;  ///< Its handle was destroyed by the error of another of the communicator's operations.
  bool failed_by_closure = false;
  std::exception_ptr error;
  std::atomic<bool> done = false;  ///< Once set, the error and the result no longer change.
  std::atomic<bool> error_seen = false;
};

}  // namespace hvd::detail
