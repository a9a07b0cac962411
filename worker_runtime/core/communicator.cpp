#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <hvd/communicator.hpp>
#include <hvd/error.hpp>
#include <numeric>

#include "worker_runtime/core/group.hpp"

namespace hvd {
namespace {

template <class T>
void divide(void* data, std::size_t count, int divisor) {
  using Wide = std::conditional_t<sizeof(T) < sizeof(int), int, T>;
  for (T& value : std::span(static_cast<T*>(data), count)) value = static_cast<T>(value / static_cast<Wide>(divisor));
}

}  // namespace

int Communicator::rank() const { return group_.rank; }
int Communicator::size() const { return group_.size; }
int Communicator::local_rank() const { return group_.local_rank; }
int Communicator::local_size() const { return group_.local_size; }
int Communicator::cross_rank() const { return group_.cross_rank; }
int Communicator::cross_size() const { return group_.cross_size; }

void Communicator::reduce(void* data, std::size_t count, detail::DataType type, const ReduceOptions& options) {
  if (!group_.backend) return;
  try {
    group_.backend->allreduce(data, count, type, options.op == Op::average ? Op::sum : options.op);
  } catch (const Error& error) {
    throw Error(fmt::format("allreduce '{}': {}", options.name, error.what()));
  }
  constexpr std::array kDividers = {
      divide<std::int8_t>,   divide<std::uint8_t>, divide<std::int16_t>,  divide<std::uint16_t>, divide<std::int32_t>,
      divide<std::uint32_t>, divide<std::int64_t>, divide<std::uint64_t>, divide<float>,         divide<double>};
  if (options.op == Op::average) kDividers.at(static_cast<std::size_t>(type))(data, count, size());
}

void Communicator::broadcast_bytes(std::span<std::byte> data, int root) {
  if (root < 0 || root >= size()) throw UsageError(fmt::format("the root {} is not one of {} ranks", root, size()));
  if (group_.backend) group_.backend->broadcast(data, root);
}

void Communicator::gather_bytes(std::span<const std::byte> mine,
                                const std::function<std::span<std::byte>(std::size_t)>& allocate) {
  std::vector<std::size_t> sizes(size());
  sizes[rank()] = mine.size();
  allreduce(std::span(sizes), {.op = Op::sum});
  const std::span<std::byte> all = allocate(std::reduce(sizes.begin(), sizes.end()));
  std::copy(mine.begin(), mine.end(), all.subspan(std::reduce(sizes.begin(), sizes.begin() + rank())).begin());
  if (group_.backend) group_.backend->allgather(all, sizes);
}

void Communicator::barrier() {
  if (group_.backend) group_.backend->barrier();
}

}  // namespace hvd
