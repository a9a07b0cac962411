#include "worker_runtime/cpu/small_operations.hpp"

#include <fmt/core.h>

#include <numeric>

#include "worker_runtime/engine/operation_records.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

WireFormat uncompressed_wire(const Signature& signature) {
  return wire_for(signature.tensors.front().type, signature.op, Compression::none);
}

/// Aligned to a cache line.
Bytes room_in(std::vector<std::byte>& memory, std::size_t bytes) {
  if (memory.size() < bytes + kCacheLine) memory.resize(bytes + kCacheLine);
  return Bytes(memory).subspan(-reinterpret_cast<std::uintptr_t>(memory.data()) % kCacheLine, bytes);
}

ConstBytes rows_kept(const Operation& alltoall, int rank) {
  const std::vector<std::size_t>& splits = alltoall.sent_rows;
  const std::size_t row_bytes = alltoall.signature.tensors.front().row_bytes();
  return alltoall.memory.front().input.subspan(std::reduce(splits.begin(), splits.begin() + rank) * row_bytes,
                                               splits[rank] * row_bytes);
}

/// What comes before and after a part of `whole`.
std::array<ConstBytes, 2> all_but(ConstBytes part, ConstBytes whole) {
  const std::size_t first = part.data() - whole.data();
  return {whole.first(first), whole.subspan(first + part.size())};
}

void concatenate(Bytes result, std::span<const ConstBytes> parts) {
  for (const ConstBytes part : parts) copy_bytes(take_front(result, part.size()), part);
}

}  // namespace

bool SmallOperations::is_small_reduction(const Signature& signature) const {
  return limit_ && is_reduction(signature.kind) && signature.tensors.size() == 1 && !signature.on_gpu &&
         signature.op != Op::adasum && signature.compression == Compression::none &&
         signature.tensors.front().count() * uncompressed_wire(signature).width() <= *limit_;
}

Attachment SmallOperations::attachment_of(const Operation& operation) {
  const Signature& signature = operation.signature;
  if (!limit_ || operation.memory.size() != 1 || signature.on_gpu) return std::nullopt;
  if (is_reduction(signature.kind))
    return is_small_reduction(signature) ? pack_reduction(signature, &operation) : std::nullopt;
  if (transfer_kind(signature.kind) == Kind::alltoall) return pack_rows(operation);
  if (signature.kind == Kind::broadcast && rank() != signature.root) return ConstBytes();
  const ConstBytes input = operation.memory.front().input;
  if (input.size() > *limit_) return std::nullopt;
  if (operation.is_held_by_caller) return input;
  const Bytes copy = room_in(attachment_, input.size());
  copy_bytes(copy, input);
  return copy;
}

/// In its wire format. A reducescatter's lacks this rank's part.
Attachment SmallOperations::pack_reduction(const Signature& signature, const Operation* operation) {
  const TensorShape& shape = signature.tensors.front();
  const WireFormat wire = uncompressed_wire(signature);
  const bool is_input = wire.is_plain(shape.type) && signature.prescale == 1 && signature.kind != Kind::reducescatter;
  if (is_input && operation != nullptr && operation->is_held_by_caller) return operation->memory.front().input;
  const Bytes packed = room_in(attachment_, shape.count() * wire.width());
  if (operation == nullptr) {
    fill_with_identity(packed, wire.type, signature.op);
    return packed;
  }
  const ConstBytes input = operation->memory.front().input;
  Bytes rest = packed;
  const auto append = [&](ConstBytes values) {
    const Bytes place = take_front(rest, values.size() / size_of(shape.type) * wire.width());
    pack(place, wire, values, shape.type, signature.prescale);
    return place;
  };
  if (signature.kind != Kind::reducescatter) return append(input);
  const ConstBytes own = Partition(shape.rows, collectives_.topology().size, rank()).of(input, shape.row_bytes());
  for (const ConstBytes others : all_but(own, input)) append(others);
  kept_ = append(own);
  return packed.first(packed.size() - kept_.size());
}

/// Its splits, and then the rows for all other ranks.
Attachment SmallOperations::pack_rows(const Operation& operation) {
  const std::vector<std::size_t>& splits = operation.sent_rows;
  const ConstBytes head = std::as_bytes(std::span(splits));
  if (head.size() > limit_.value()) return std::nullopt;
  const std::size_t row_bytes = operation.signature.tensors.front().row_bytes();
  const ConstBytes sent = operation.memory.front().input.first(std::reduce(splits.begin(), splits.end()) * row_bytes);
  const auto [before, after] = all_but(rows_kept(operation, rank()), sent);
  const std::size_t bytes = head.size() + before.size() + after.size();
  if (bytes > limit_.value()) return head;
  const Bytes attachment = room_in(attachment_, bytes);
  concatenate(attachment, std::array{head, before, after});
  return attachment;
}

bool SmallOperations::take_inputs(Operation& operation, const Attachments& inputs) {
  if (transfer_kind(operation.signature.kind) != Kind::alltoall) return true;
  const std::size_t row_bytes = operation.signature.tensors.front().row_bytes();
  const int size = collectives_.topology().size;
  bool is_complete = true;
  operation.received_rows.resize(size);
  rows_.resize(size);
  for (int peer = 0; peer < size; ++peer) {
    ConstBytes rows = inputs[peer];
    const auto* splits = reinterpret_cast<const std::size_t*>(take_front(rows, size * sizeof(std::size_t)).data());
    operation.received_rows[peer] = splits[rank()];
    is_complete &= rows.size() == (std::reduce(splits, splits + size) - splits[peer]) * row_bytes;
    if (!is_complete || peer == rank()) continue;
    const std::size_t first = std::reduce(splits, splits + rank()) - (peer < rank() ? splits[peer] : 0);
    rows_[peer] = rows.subspan(first * row_bytes, splits[rank()] * row_bytes);
  }
  return is_complete;
}

void SmallOperations::run(const Agreed& agreed) {
  collectives_.bitwise_and({}, pack_reduction(agreed.decision->signature, operation_of(agreed)), gathered_);
  if (operation_of(agreed) != nullptr) finish(agreed, gathered_);
}

void SmallOperations::finish(const Agreed& agreed, const Attachments& inputs) {
  Operation& operation = *operation_of(agreed);
  const Signature& signature = agreed.decision->signature;
  const TensorShape& shape = signature.tensors.front();
  const Kind kind = transfer_kind(signature.kind);
  std::optional<Activity> activity;
  if (recorder_ != nullptr) {
    label_ = transfer_label(recorder_, collectives_.medium(kind == Kind::allgather), signature);
    activity.emplace(recorder_, label_,
                     transferred_bytes(*agreed.decision, operation.memory.front().input,
                                       shape.count() * uncompressed_wire(signature).width()));
  }
  if (log_.shows(LogLevel::trace))
    log_.write(LogLevel::trace, fmt::format("{}: 1 tensor, {} bytes, copied, to every rank", describe(operation),
                                            operation.signature.bytes()));

  const std::optional<Bytes> output = operation.memory.front().output;
  if (kind == Kind::allreduce && output) {
    rows_ = inputs;
    reduce_rows(signature, *output);
  }
  if (kind == Kind::broadcast) copy_bytes(output.value(), inputs[signature.root]);
  if (kind == Kind::alltoall) collect_rows(operation);
  if (kind == Kind::allgather) {
    const std::vector<std::uint64_t>& rows = agreed.decision->rows;
    operation.received_rows.assign(rows.begin(), rows.end());
    const Bytes result = operation.allocate_result(std::reduce(rows.begin(), rows.end()));
    rows_ = inputs;
    move_own_row_out_of(result);
    concatenate(result, rows_);
  }
  if (kind == Kind::reducescatter) {
    list_own_parts(signature, inputs);
    reduce_rows(signature, operation.allocate_result(Partition(shape.rows, inputs.size(), rank()).count));
  }
}

/// This rank's attachment can be the caller's input, which the result may replace.
void SmallOperations::move_own_row_out_of(ConstBytes result) {
  ConstBytes& own = rows_[rank()];
  if (!overlap(own, result)) return;
  const Bytes copy = room_in(attachment_, own.size());
  copy_bytes(copy, own);
  own = copy;
}

void SmallOperations::collect_rows(Operation& operation) {
  const std::vector<std::size_t>& rows = operation.received_rows;
  const Bytes result = operation.allocate_result(std::reduce(rows.begin(), rows.end()));
  // These first, as the result can be the input. The others are attachments.
  const ConstBytes own = rows_kept(operation, rank());
  const std::size_t rows_before = std::reduce(rows.begin(), rows.begin() + rank());
  const Bytes own_place = result.subspan(rows_before * operation.signature.tensors.front().row_bytes(), own.size());
  copy_bytes(own_place, own);
  rows_[rank()] = own_place;
  concatenate(result, rows_);
}

void SmallOperations::list_own_parts(const Signature& signature, const Attachments& inputs) {
  const TensorShape& shape = signature.tensors.front();
  const std::size_t row_bytes = shape.row_size() * uncompressed_wire(signature).width();
  rows_.assign(inputs.size(), kept_);
  for (int peer = 0; peer < std::ssize(inputs); ++peer) {
    Partition own(shape.rows, inputs.size(), rank());
    if (peer < rank()) own.first -= Partition(shape.rows, inputs.size(), peer).count;
    if (peer != rank()) rows_[peer] = own.of(inputs[peer], row_bytes);
  }
}

/// In the order of the ranks, so all get the same bits.
void SmallOperations::reduce_rows(const Signature& signature, Bytes result) {
  const DType type = signature.tensors.front().type;
  const WireFormat wire = uncompressed_wire(signature);
  const Bytes reduced = wire.is_plain(type) ? result : room_in(scratch_, rows_.front().size());
  const bool can_overflow = wider_wire(type, signature.op, wire).has_value();
  // The first two rows are read as the result is first written, and all of them again after an overflow.
  if (rank() > 1 || can_overflow) move_own_row_out_of(reduced);
  const ReduceKernel kernel = reduce_kernel(wire.type, transfer_op(signature.op));
  for (std::size_t next = 1; next < rows_.size(); ++next)
    kernel(reduced.data(), next == 1 ? rows_[0].data() : reduced.data(), rows_[next].data(),
           reduced.size() / size_of(wire.type));
  if (can_overflow && !are_all_finite(reduced, wire.type))
    return average_rows(result, type, rows_, wire.type, signature.postscale);
  const int divisor = signature.op == Op::average ? static_cast<int>(rows_.size()) : 1;
  if (wire.is_plain(type)) return scale(result, type, signature.postscale, divisor);
  unpack(result, type, reduced, wire, signature.postscale, divisor);
}

}  // namespace hvd::detail
