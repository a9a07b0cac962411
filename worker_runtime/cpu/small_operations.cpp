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

void concatenate(Bytes result, std::span<const ConstBytes> parts) {
  for (const ConstBytes part : parts) copy_bytes(take_front(result, part.size()), part);
}

}  // namespace

Bytes SmallOperations::room_for(std::size_t bytes) {
  scratch_.resize(std::max(scratch_.size(), bytes / sizeof(std::uint64_t) + 1));
  return std::as_writable_bytes(std::span(scratch_)).first(bytes);
}

bool SmallOperations::is_small_reduction(const Signature& signature) const {
  return limit_ && is_reduction(signature.kind) && signature.tensors.size() == 1 && !signature.on_gpu &&
         signature.op != Op::adasum && signature.compression == Compression::none &&
         signature.tensors.front().count() * uncompressed_wire(signature).width() <= *limit_;
}

/// A reduction's is in its wire format. An alltoall's, a gather's or a scatter's begins with its rows for each rank.
Attachment SmallOperations::attachment_of(const Operation& operation) {
  const Signature& signature = operation.signature;
  if (!limit_ || operation.memory.size() != 1 || signature.on_gpu) return std::nullopt;
  if (is_reduction(signature.kind))
    return is_small_reduction(signature) ? pack_reduction(signature, &operation) : std::nullopt;
  if (signature.kind == Kind::broadcast && collectives_.topology().rank != signature.root) return ConstBytes();
  const std::array parts = {std::as_bytes(std::span(operation.sent_rows)), ConstBytes(operation.memory.front().input)};
  if (parts[0].size() + parts[1].size() > *limit_) return std::nullopt;
  const Bytes attachment = room_for(parts[0].size() + parts[1].size());
  concatenate(attachment, parts);
  return attachment;
}

Attachment SmallOperations::pack_reduction(const Signature& signature, const Operation* operation) {
  const TensorShape& shape = signature.tensors.front();
  const WireFormat wire = uncompressed_wire(signature);
  const Bytes packed = room_for(shape.count() * wire.width());
  if (operation == nullptr) {
    fill_with_identity(packed, wire.type, signature.op);
  } else {
    pack(packed, wire, operation->memory.front().input, shape.type, signature.prescale);
  }
  return packed;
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
  const std::string label = transfer_label(recorder_, collectives_.medium(kind == Kind::allgather), signature);
  const Activity activity(recorder_, label, inputs[collectives_.topology().rank].size());
  if (log_.shows(LogLevel::trace))
    log_.write(LogLevel::trace, fmt::format("{}: 1 tensor, {} bytes, copied, to every rank", describe(operation),
                                            operation.signature.bytes()));

  const std::optional<Bytes> output = operation.memory.front().output;
  if (kind == Kind::allreduce && output) reduce(signature, *output, inputs, {shape.count(), 1, 0});
  if (kind == Kind::broadcast) copy_bytes(output.value(), inputs[signature.root]);
  if (kind == Kind::alltoall) exchange_rows(operation, inputs);
  if (kind == Kind::allgather) {
    const std::vector<std::uint64_t>& rows = agreed.decision->rows;
    operation.received_rows.assign(rows.begin(), rows.end());
    concatenate(operation.allocate_result(std::reduce(rows.begin(), rows.end())), inputs);
  }
  if (kind == Kind::reducescatter) {
    Partition own(shape.rows, inputs.size(), collectives_.topology().rank);
    const Bytes result = operation.allocate_result(own.count);
    own.first *= shape.row_size();
    own.count *= shape.row_size();
    reduce(signature, result, inputs, own);
  }
}

/// In the order of the ranks, so all get the same bits.
void SmallOperations::reduce(const Signature& signature, Bytes result, const Attachments& inputs, Partition values) {
  const DType type = signature.tensors.front().type;
  const WireFormat wire = uncompressed_wire(signature);
  rows_.clear();
  for (const ConstBytes input : inputs) rows_.push_back(values.of(input, wire.width()));
  const Bytes reduced = wire.is_plain(type) ? result : room_for(rows_.front().size());
  const ReduceKernel kernel = reduce_kernel(wire.type, transfer_op(signature.op));
  for (std::size_t next = 1; next < rows_.size(); ++next)
    kernel(reduced.data(), next == 1 ? rows_[0].data() : reduced.data(), rows_[next].data(),
           reduced.size() / size_of(wire.type));
  if (wider_wire(type, signature.op, wire) && !are_all_finite(reduced, wire.type))
    return average_rows(result, type, rows_, wire.type, signature.postscale);
  const int divisor = signature.op == Op::average ? static_cast<int>(rows_.size()) : 1;
  if (wire.is_plain(type)) return scale(result, type, signature.postscale, divisor);
  unpack(result, type, reduced, wire, signature.postscale, divisor);
}

void SmallOperations::exchange_rows(Operation& operation, const Attachments& inputs) {
  const int rank = collectives_.topology().rank;
  const std::size_t row_bytes = operation.signature.tensors.front().row_bytes();
  rows_.clear();
  for (ConstBytes input : inputs) {
    const auto* rows =
        reinterpret_cast<const std::size_t*>(take_front(input, inputs.size() * sizeof(std::size_t)).data());
    operation.received_rows.push_back(rows[rank]);
    rows_.push_back(input.subspan(std::reduce(rows, rows + rank) * row_bytes, rows[rank] * row_bytes));
  }
  concatenate(operation.allocate_result(std::reduce(operation.received_rows.begin(), operation.received_rows.end())),
              rows_);
}

}  // namespace hvd::detail
