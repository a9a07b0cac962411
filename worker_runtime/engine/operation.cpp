#include "worker_runtime/engine/operation.hpp"

#include <fmt/core.h>
#include <hvd/error.hpp>

namespace hvd::detail {

Bytes Operation::allocate_own(std::size_t bytes) {
  if (signature.on_gpu) return gpu_input->copies.emplace_back(gpu_input->gpu, bytes).bytes();
  return copies.emplace_back(bytes);
}

Bytes Operation::allocate_result(std::size_t rows) {
  const TensorShape& tensor = signature.tensors.front();
  const std::size_t bytes = rows * tensor.row_bytes();
  std::optional<Bytes> place = memory.front().output;
  try {
    if (allocate) {
      std::vector<std::size_t> shape = {rows};
      shape.insert(shape.end(), tensor.row_shape.begin(), tensor.row_shape.end());
      void* address = allocate(shape);
      if (address == nullptr && bytes > 0) throw UsageError(describe(*this) + ": the allocator returned null");
      place = Bytes(static_cast<std::byte*>(address), bytes);
    } else if (place && place->size() != bytes) {
      throw UsageError(fmt::format("{}: the output has {} values, and the result {}", describe(*this),
                                   place->size() / size_of(tensor.type), bytes / size_of(tensor.type)));
    }
  } catch (...) {
    result_error = std::current_exception();
    place.reset();
  }
  result = place ? *place : allocate_own(bytes);
  result_rows = rows;
  return result;
}

void Operation::release_buffers() {
  const bool copies_on_gpu = signature.on_gpu && !memory.empty();
  const GpuHandle stream = copies_on_gpu ? gpu_input->gpu->new_stream() : nullptr;
  if (copies_on_gpu) {
    for (const GpuHandle& event : gpu_input->events) gpu_input->gpu->enqueue_wait(stream.get(), event);
  }
  decltype(memory) own;
  for (const TensorMemory& tensor : memory) {
    const Bytes copy = allocate_own(tensor.input.size());
    if (copies_on_gpu) {
      gpu_input->gpu->copy(stream.get(), copy, tensor.input);
    } else {
      copy_bytes(copy, tensor.input);
    }
    own.push_back({copy, signature.kind == Kind::broadcast ? std::optional(copy) : std::nullopt});
  }
  memory = std::move(own);
  allocate = nullptr;
}

}  // namespace hvd::detail
