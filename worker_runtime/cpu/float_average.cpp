#include "worker_runtime/cpu/float_average.hpp"

#include <cmath>

#include "worker_runtime/backends/shared_memory/shared_memory_stage.hpp"
#include "worker_runtime/kernels/kernels.hpp"
#include "worker_runtime/kernels/wire_format.hpp"

namespace hvd::detail {
namespace {

constexpr std::size_t kValuesPerRepair = std::size_t{1} << 18;

/// `input` is empty where this rank gives zeros.
void repair_overflows(HierarchicalCollectives& collectives, Bytes result, ConstBytes input, DType type,
                      double postscale) {
  in_chunks(result, kValuesPerRepair * size_of(type), [&](Bytes piece) {
    const ConstBytes own = take_front(input, std::min(piece.size(), input.size()));
    if (are_all_finite(piece, type)) return;
    std::vector<std::byte> sums(piece.size() / size_of(type) * kSplitDoubles.width());
    pack(sums, kSplitDoubles, own, type, 1);
    collectives.allreduce(sums, {kSplitDoubles.type, Op::sum});
    std::vector<std::byte> averages(piece.size());
    unpack(averages, type, sums, kSplitDoubles, postscale, collectives.topology().size);
    replace_non_finite(piece, averages, type);
  });
}

}  // namespace

void average_in_place(HierarchicalCollectives& collectives, Bytes data, DType type, const Signature& signature) {
  scale(data, type, signature.prescale);
  if (SharedMemoryStage* stage = collectives.only_stage()) return stage->average(data, type, signature.postscale);
  // The square root of the type's largest value. The postscale can make a result overflow, too.
  const double huge = (type == DType::float32 ? 0x1p64 : 0x1p512) / std::max(std::abs(signature.postscale), 1.0);
  std::vector<std::byte> input;
  if (!are_all_below(data, type, huge)) input.assign(data.begin(), data.end());
  collectives.allreduce(data, {type, Op::sum});
  const bool is_finite = scale_and_check(data, type, signature.postscale, collectives.topology().size);
  if (!is_finite) repair_overflows(collectives, data, input, type, signature.postscale);
}

}  // namespace hvd::detail
