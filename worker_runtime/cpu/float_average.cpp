#include "worker_runtime/cpu/float_average.hpp"

#include <cmath>

#include "worker_runtime/kernels/kernels.hpp"
#include "worker_runtime/kernels/wire_format.hpp"

namespace hvd::detail {
namespace {

constexpr WireFormat kSplitDoubles{DType::float64, true};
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

void average_piece(HierarchicalCollectives& collectives, Bytes data, DType type, const Signature& signature) {
  // The square root of the type's largest value. The postscale can make a result overflow, too.
  const double huge = (type == DType::float32 ? 0x1p64 : 0x1p512) / std::max(std::abs(signature.postscale), 1.0);
  scale(data, type, signature.prescale);
  std::vector<std::byte> input;
  if (!are_all_below(data, type, huge)) input.assign(data.begin(), data.end());
  collectives.allreduce(data, {type, Op::sum});
  const bool is_finite = scale_and_check(data, type, signature.postscale, collectives.topology().size);
  if (!is_finite) repair_overflows(collectives, data, input, type, signature.postscale);
}

}  // namespace

/// Piece by piece, so that the passes before and after the sum find the values in the cache.
void average_in_place(HierarchicalCollectives& collectives, Bytes data, DType type, const Signature& signature) {
  const std::size_t pieces = collectives.cache_sized_pieces(data.size());
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    const Partition share(data.size() / size_of(type), pieces, piece);
    average_piece(collectives, share.of(data, size_of(type)), type, signature);
  }
}

void average_rows(Bytes result, DType type, std::span<const ConstBytes> rows, DType row_type, double factor) {
  const std::size_t count = result.size() / size_of(type);
  std::vector<std::byte> sums(count * kSplitDoubles.width());
  std::vector<std::byte> addends(sums.size());
  for (const ConstBytes row : rows) {
    pack(addends, kSplitDoubles, row, row_type, 1);
    reduce_kernel(kSplitDoubles.type, Op::sum)(sums.data(), sums.data(), addends.data(), 2 * count);
  }
  unpack(result, type, sums, kSplitDoubles, factor, static_cast<int>(rows.size()));
}

}  // namespace hvd::detail
