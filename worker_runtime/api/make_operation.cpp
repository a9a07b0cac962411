#include "worker_runtime/api/make_operation.hpp"

#include <fmt/core.h>
#include <hvd/error.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

namespace hvd::detail {
namespace {

static_assert(static_cast<Kind>(CallKind::join) == Kind::join);

/// Apart from require(), so that the compiler inlines the checks of every call.
[[noreturn]] void refuse(const char* problem) { throw UsageError(problem); }

void require(bool holds, const char* problem) {
  if (!holds) refuse(problem);
}

Bytes bytes_of(const Buffer& buffer) {
  std::size_t bytes = size_of(buffer.dtype);
  bool overflows = false;
  for (const std::size_t extent : buffer.row_shape) overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
  overflows |= __builtin_mul_overflow(bytes, buffer.rows, &bytes);
  require(!overflows && bytes <= PTRDIFF_MAX, "a buffer's shape is larger than any memory");
  require(buffer.data != nullptr || bytes == 0, "a buffer that is not empty has a null pointer");
  return {static_cast<std::byte*>(buffer.data), bytes};
}

/// Fills in all that the ranks compare, also for an invalid call, so that their messages name what differs.
void set_signature(Signature& signature, const CallView& call) {
  const Kind kind = signature.kind;
  if (has_root(kind) || is_point_to_point(kind)) signature.root = call.rank;
  if (is_point_to_point(kind)) signature.tag = call.tag;
  const std::span<const Buffer> buffers = call.inputs.empty() ? call.outputs : call.inputs;
  signature.tensors.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    require(buffer.dtype <= DType::float64, "a dtype is none of its enum's values");
    const std::size_t rows = transfer_kind(kind) == Kind::alltoall ? 0 : buffer.rows;
    TensorShape& tensor = signature.tensors.emplace_back();
    tensor.type = buffer.dtype;
    tensor.rows = rows;
    tensor.row_shape = buffer.row_shape;
    signature.on_gpu |= buffer.stream.has_value();
  }
  if (!is_reduction(kind)) return;
  const ReduceOptions& options = *call.reduction;
  require(options.op <= Op::adasum && options.compression <= Compression::bf16,
          "the op or the compression is none of its enum's values");
  signature.op = options.op;
  signature.prescale = options.prescale;
  signature.postscale = options.postscale;
  signature.compression = options.compression;
}

void check_reduction(const Signature& signature, int size) {
  const bool is_adasum = signature.op == Op::adasum;
  require(std::isfinite(signature.prescale) && std::isfinite(signature.postscale), "a scale factor is not finite");
  require(!is_adasum || signature.kind == Kind::allreduce, "only an allreduce can use Adasum");
  if (is_adasum && !std::has_single_bit(static_cast<unsigned>(size)))
    throw UsageError(fmt::format("Adasum needs a number of ranks that is a power of two, not {}", size));
  const bool scales = signature.op == Op::average || signature.prescale != 1 || signature.postscale != 1;
  for (const TensorShape& tensor : signature.tensors) {
    if (is_adasum && !is_floating(tensor.type))
      throw UsageError(fmt::format("Adasum needs a floating-point type, not {}", name_of(tensor.type)));
    require(!scales || tensor.type != DType::boolean,
            "bool cannot be averaged or scaled; use Op::max for any, Op::min for all");
  }
}

void check_rank(const CallView& call, Kind kind, int rank, int size) {
  const bool is_any = kind == Kind::recv && call.rank == kAnyRank;
  if (!is_any && (call.rank < 0 || call.rank >= size)) {
    throw UsageError(
        fmt::format("the {} is {}, but the ranks are 0 to {}", has_root(kind) ? "root" : "peer", call.rank, size - 1));
  }
  if (has_root(kind)) return;
  require(call.rank != rank && size > 1, "a rank cannot send to itself");
  if (call.tag < 0 || call.tag > kMaxTag) throw UsageError(fmt::format("a tag must be from 0 to {}", kMaxTag));
}

bool works_in_place(Kind kind) { return transfer_kind(kind) == Kind::allreduce || kind == Kind::broadcast; }

void check_buffer_counts(const CallView& call, Kind kind, bool reads_input, bool has_result) {
  if (kind == Kind::barrier || kind == Kind::join)
    return require(call.inputs.empty() && call.outputs.empty() && call.allocate == nullptr, "it takes no buffer");
  const bool output_stands_in = !reads_input && call.inputs.empty() && call.outputs.size() == 1;
  require(kind == Kind::allreduce || call.inputs.size() == 1 || output_stands_in, "it takes one input");
  if (works_in_place(kind)) {
    return require(call.allocate == nullptr && (call.outputs.empty() || call.outputs.size() == call.inputs.size()),
                   "it takes an output for each input, or none, and no allocator");
  }
  const std::size_t results = call.outputs.size() + (call.allocate != nullptr ? 1 : 0);
  if (kind == Kind::send) return require(results == 0, "it takes no output and no allocator");
  require(results == 1 || (results == 0 && !has_result), "it takes one output, or an allocator");
}

void set_memory(Operation& operation, const CallView& call, int rank) {
  const Kind kind = operation.signature.kind;
  const bool reads_input = kind != Kind::recv && (kind != Kind::scatter || rank == call.rank);
  const bool has_result = (kind != Kind::reduce && kind != Kind::gather) || rank == call.rank;
  check_buffer_counts(call, kind, reads_input, has_result);
  for (std::size_t i = 0; i < operation.signature.tensors.size(); ++i) {
    TensorMemory& memory = operation.memory.emplace_back();
    const Buffer& input = call.inputs.empty() ? call.outputs[i] : call.inputs[i];
    const Bytes input_bytes = reads_input ? bytes_of(input) : Bytes();
    memory.input = input_bytes;
    if (!has_result) continue;
    if (works_in_place(kind)) memory.output = input_bytes;
    if (call.outputs.empty()) continue;
    const Buffer& output = call.outputs[i];
    require(output.dtype == input.dtype, "an output has another dtype than its input");
    const Bytes output_bytes = bytes_of(output);
    memory.output = output_bytes;
    require(!works_in_place(kind) || output_bytes.size() == input_bytes.size(),
            "an output has another size than its input");
    if (kind == Kind::recv) operation.signature.tensors[i] = {output.dtype, output.rows, output.row_shape};
  }
  operation.takes_any_rows = kind == Kind::recv && call.allocate != nullptr;
  if (call.allocate != nullptr) operation.allocate = std::move(*call.allocate);
}

std::vector<std::size_t> rows_to_send(const CallView& call, Kind kind, int rank, std::size_t size) {
  std::vector<std::size_t> splits(size);
  if (kind == Kind::scatter && rank != call.rank) return splits;
  const std::size_t rows = call.inputs.front().rows;
  const char* unit = call.inputs.front().row_shape.empty() ? "values" : "rows";
  if (kind == Kind::gather) {
    splits[call.rank] = rows;
    return splits;
  }
  if (call.splits.empty()) {
    if (rows % size != 0)
      throw UsageError(fmt::format("{} {} do not divide evenly among {} ranks; give splits", rows, unit, size));
    return std::vector<std::size_t>(size, rows / size);
  }
  if (call.splits.size() != size)
    throw UsageError(fmt::format("there are {} splits for {} ranks", call.splits.size(), size));
  std::size_t left = rows;
  for (const std::size_t split : call.splits) {
    if (split > left) throw UsageError(fmt::format("the splits add up to more than the {} {}", rows, unit));
    left -= split;
  }
  return {call.splits.begin(), call.splits.end()};
}

std::unique_ptr<GpuInput> record_gpu_input(const CallView& call, RankGpu& gpu) {
  auto input = std::make_unique<GpuInput>(GpuInput{gpu.get()});
  for (const std::span<const Buffer> buffers : {call.inputs, call.outputs}) {
    for (const Buffer& buffer : buffers) {
      require(buffer.stream.has_value(), "a group's buffers must all be on the GPU, or all in host memory");
      void* stream = buffer.stream->handle();
      input->gpu->check_buffer(bytes_of(buffer), stream);
      if (std::ranges::find(input->streams, stream) != input->streams.end()) continue;
      input->streams.push_back(stream);
      input->events.push_back(input->gpu->record_event(stream));
    }
  }
  return input;
}

void fill(Operation& operation, const CallView& call, int rank, int size, RankGpu& gpu) {
  Signature& signature = operation.signature;
  const Kind kind = signature.kind;
  set_signature(signature, call);
  if (is_reduction(kind)) check_reduction(signature, size);
  // The average of one rank needs no guard against overflow.
  if (size == 1 && signature.op == Op::average) signature.op = Op::sum;
  if (has_root(kind) || is_point_to_point(kind)) check_rank(call, kind, rank, size);
  set_memory(operation, call, rank);
  if (transfer_kind(kind) == Kind::alltoall) operation.sent_rows = rows_to_send(call, kind, rank, size);
  const auto is_on_gpu = [](const Buffer& buffer) { return buffer.stream.has_value(); };
  if (signature.on_gpu || std::ranges::any_of(call.outputs, is_on_gpu))
    operation.gpu_input = record_gpu_input(call, gpu);
}

}  // namespace

std::shared_ptr<Operation> make_operation(const CallView& call, int rank, int size, RankGpu& gpu) {
  require(call.kind <= CallKind::join, "the kind of a call is none of its enum's values");
  auto operation = std::make_shared_for_overwrite<Operation>();
  operation->signature.kind = static_cast<Kind>(call.kind);
  if (can_have_name(operation->signature.kind)) operation->name = call.name;
  try {
    fill(*operation, call, rank, size, gpu);
  } catch (const Error& error) {
    if (!can_have_name(operation->signature.kind))
      throw UsageError(fmt::format("{}: {}", describe(*operation), error.what()));
    operation->call_error = error.what();
    operation->memory.clear();
  }
  return operation;
}

}  // namespace hvd::detail
