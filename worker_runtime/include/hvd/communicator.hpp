#pragma once

#include <functional>
#include <hvd/export.hpp>
#include <hvd/types.hpp>
#include <span>
#include <vector>

namespace hvd {

namespace detail {
struct Group;
}

/// A group of ranks, all of which make the same calls in the same order.
class HVD_API Communicator {
 public:
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const;
  int size() const;
  /// Among the ranks on this host.
  int local_rank() const;
  int local_size() const;
  /// Among the ranks with this local rank.
  int cross_rank() const;
  int cross_size() const;

  /// Replaces `data` with the reduction over all ranks. An integer average is rounded toward zero.
  template <Element T, std::size_t Extent>
  requires(!std::is_const_v<T>) void allreduce(std::span<T, Extent> data, const ReduceOptions& options = {}) {
    reduce(data.data(), data.size(), detail::data_type<T>(), options);
  }

  template <Element T, std::size_t Extent>
  requires(!std::is_const_v<T>) void broadcast(std::span<T, Extent> data, int root) {
    broadcast_bytes(std::as_writable_bytes(data), root);
  }

  /// Every rank's values, in rank order. Their numbers may differ.
  template <Element T, std::size_t Extent>
  std::vector<std::remove_const_t<T>> allgather(std::span<T, Extent> mine) {
    std::vector<std::remove_const_t<T>> all;
    gather_bytes(std::as_bytes(mine), [&all](std::size_t bytes) {
      all.resize(bytes / sizeof(T));
      return std::as_writable_bytes(std::span(all));
    });
    return all;
  }

  void barrier();

 private:
  friend class Session;
  explicit Communicator(detail::Group& group) : group_(group) {}

  void reduce(void* data, std::size_t count, detail::DataType type, const ReduceOptions& options);
  void broadcast_bytes(std::span<std::byte> data, int root);
  void gather_bytes(std::span<const std::byte> mine, const std::function<std::span<std::byte>(std::size_t)>& allocate);

  detail::Group& group_;
};

}  // namespace hvd
