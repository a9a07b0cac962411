#include "worker_runtime/cpu/adasum.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

struct DotProducts {
  double ab = 0;
  double aa = 0;
  double bb = 0;
};

double adasum_coefficient(double ab, double squared_norm) {
  return squared_norm < std::sqrt(DBL_MIN) ? 1 : 1 - ab / (2 * squared_norm);
}

/// `rows` has a slice of each rank, in which tensor t lies between bounds[t] and bounds[t + 1]. The result is row 0.
template <class T>
void combine_rows(Collectives& ranks, std::span<T> rows, std::size_t size, const std::vector<std::size_t>& bounds) {
  const std::size_t length = bounds.back();
  const std::size_t tensors = bounds.size() - 1;
  for (std::size_t distance = 1; distance < size; distance *= 2) {
    std::vector<DotProducts> dots(size / (2 * distance) * tensors);
    const auto for_each_pair = [&](const auto& visit) {
      for (std::size_t i = 0; i < dots.size(); ++i) {
        const std::size_t first = i / tensors * 2 * distance * length + bounds[i % tensors];
        const std::size_t count = bounds[i % tensors + 1] - bounds[i % tensors];
        visit(dots[i], rows.subspan(first, count), rows.subspan(first + distance * length, count));
      }
    };
    for_each_pair([](DotProducts& dot, std::span<T> a, std::span<T> b) {
      for (std::size_t i = 0; i < a.size(); ++i) {
        dot.ab += double{a[i]} * b[i];
        dot.aa += double{a[i]} * a[i];
        dot.bb += double{b[i]} * b[i];
      }
    });
    ranks.allreduce(std::as_writable_bytes(std::span(dots)), {DType::float64, Op::sum});
    for_each_pair([](const DotProducts& dot, std::span<T> a, std::span<T> b) {
      const double of_a = adasum_coefficient(dot.ab, dot.aa);
      const double of_b = adasum_coefficient(dot.ab, dot.bb);
      for (std::size_t i = 0; i < a.size(); ++i) a[i] = static_cast<T>(of_a * a[i] + of_b * b[i]);
    });
  }
}

/// Leaves the result in `mine`. 16-bit floats are combined as floats.
template <class T>
void combine_slices(Collectives& ranks, ConstBytes slices, DType type, std::size_t size,
                    const std::vector<std::size_t>& bounds, Bytes mine) {
  std::vector<T> rows(size * bounds.back());
  convert(std::as_writable_bytes(std::span(rows)), dtype_of<T>(), slices, type);
  combine_rows<T>(ranks, rows, size, bounds);
  convert(mine, type, std::as_bytes(std::span(rows).first(bounds.back())), dtype_of<T>());
}

}  // namespace

void adasum(Collectives& ranks, int rank, int size, Bytes data, DType type, std::span<const std::size_t> counts) {
  const std::size_t width = size_of(type);
  const std::size_t total = data.size() / width;
  const Partition own(total, size, rank);
  std::vector<std::size_t> slice_bytes(size);
  for (int peer = 0; peer < size; ++peer) slice_bytes[peer] = Partition(total, size, peer).count * width;
  std::vector<std::byte> slices(size * slice_bytes[rank]);
  ranks.alltoall(data, slice_bytes, slices, std::vector(size, slice_bytes[rank]));

  std::vector<std::size_t> bounds = {0};
  std::size_t end = 0;
  for (const std::size_t count : counts) {
    end += count;
    bounds.push_back(std::clamp(end, own.first, own.first + own.count) - own.first);
  }
  (type == DType::float64 ? combine_slices<double> : combine_slices<float>)(ranks, slices, type, size, bounds,
                                                                            own.of(data, width));
  ranks.allgather(data, slice_bytes);
}

}  // namespace hvd::detail
