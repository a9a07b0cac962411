#include "worker_runtime/negotiation/fusion.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "worker_runtime/kernels/wire_format.hpp"

namespace hvd::detail {
namespace {

/// In place of FusionLimits::tensor_bytes. A GPU's memory is faster, and a call of NCCL costs some tens of
/// microseconds.
constexpr std::size_t kGpuTensorBytes = std::size_t{16} << 20;
/// These bound the scratch memory of an average. NCCL needs larger messages than the host to reach its full speed.
constexpr std::size_t kHostPieceBytes = std::size_t{64} << 20;
constexpr std::size_t kGpuPieceBytes = std::size_t{256} << 20;

void add_alone(BatchList& batches, Part part, const Signature& signature, WireFormat wire) {
  const TensorShape& shape = signature.tensors[part.tensor];
  if (transfer_kind(signature.kind) == Kind::allreduce && signature.op == Op::average) {
    const std::size_t most = signature.on_gpu ? kGpuPieceBytes : kHostPieceBytes;
    part.pieces = std::max<std::size_t>((shape.count() * wire.width() + most - 1) / most, 1);
  }
  for (; part.piece < part.pieces; ++part.piece) batches.push_back({part});
}

void sort_by_last_tensor(BatchList& batches) {
  const auto last_tensor = [](const Batch& batch) { return std::pair(batch.back().operation, batch.back().tensor); };
  if (std::ranges::is_sorted(batches, {}, last_tensor)) return;
  std::multimap<std::pair<std::size_t, std::size_t>, Batch> sorted;
  for (const Batch& batch : batches) sorted.emplace(last_tensor(batch), batch);
  std::ranges::transform(sorted, batches.begin(), [](const auto& entry) -> const Batch& { return entry.second; });
}

}  // namespace

BatchList plan_batches(std::span<const Agreed> agreed, FusionLimits limits) {
  // Scale factors need not be equal, since each tensor is scaled on its own.
  using Key = std::tuple<Kind, DType, Op, bool>;
  struct OpenBatch {
    Key key;
    std::size_t index = 0;
    std::size_t bytes = 0;
  };
  common::SmallVector<OpenBatch> open;
  BatchList batches;
  for (std::size_t operation = 0; operation < agreed.size(); ++operation) {
    const Decision& decision = *agreed[operation].decision;
    const Signature& signature = decision.signature;
    const Kind kind = transfer_kind(signature.kind);
    if (!decision.error.empty() || signature.tensors.empty() ||
        (kind != Kind::allreduce && kind != Kind::allgather && kind != Kind::reducescatter)) {
      batches.push_back({{operation, 0}});
      continue;
    }
    for (std::size_t tensor = 0; tensor < signature.tensors.size(); ++tensor) {
      const TensorShape& shape = signature.tensors[tensor];
      const WireFormat wire = agreed[operation].wire_of(tensor);
      const std::size_t rows =
          kind == Kind::allgather ? std::reduce(decision.rows.begin(), decision.rows.end()) : shape.rows;
      const std::size_t bytes = rows * shape.row_size() * wire.width();
      if (limits.batch_bytes == 0 ||
          bytes > std::min(signature.on_gpu ? kGpuTensorBytes : limits.tensor_bytes, limits.batch_bytes)) {
        add_alone(batches, {operation, tensor}, signature, wire);
        continue;
      }
      const Key key{kind, wire.type, transfer_op(signature.op), signature.on_gpu};
      const auto entry = std::ranges::find(open, key, &OpenBatch::key);
      const bool is_new = entry == open.end();
      OpenBatch& batch = is_new ? open.emplace_back() : *entry;
      if (is_new || batch.bytes + bytes > limits.batch_bytes) {
        batch = {key, batches.size()};
        batches.emplace_back();
      }
      batch.bytes += bytes;
      batches[batch.index].push_back({operation, tensor});
    }
  }
  sort_by_last_tensor(batches);
  return batches;
}

}  // namespace hvd::detail
