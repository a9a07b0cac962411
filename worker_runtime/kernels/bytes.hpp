#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace hvd::detail {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr std::size_t kCacheLine = 64;

/// Part `index` of `parts` nearly equal ones, the larger ones first.
struct Partition {
  Partition(std::size_t total, std::size_t parts, std::size_t index)
      : first(index * (total / parts) + std::min(index, total % parts)),
        count(total / parts + (index < total % parts ? 1 : 0)) {}

  /// For a total that counted elements of `width` bytes.
  template <class Byte>
  std::span<Byte> of(std::span<Byte> whole, std::size_t width) const {
    return whole.subspan(first * width, count * width);
  }

  std::size_t first;
  std::size_t count;
};

/// Copies `from` to the start of `to`. They can be empty, or overlap.
inline void copy_bytes(Bytes to, ConstBytes from) {
  if (!from.empty() && to.data() != from.data()) std::memmove(to.data(), from.data(), from.size());
}

inline bool overlap(ConstBytes a, ConstBytes b) {
  return std::less()(a.data(), std::to_address(b.end())) && std::less()(b.data(), std::to_address(a.end()));
}

/// Takes the first `count` bytes off a span.
template <class Byte>
std::span<Byte> take_front(std::span<Byte>& rest, std::size_t count) {
  const std::span<Byte> front = rest.first(count);
  rest = rest.subspan(count);
  return front;
}

/// Replaces `parts`.
template <class Byte>
void cut_into(std::vector<std::span<Byte>>& parts, std::span<Byte> whole, std::span<const std::size_t> sizes) {
  parts.clear();
  for (const std::size_t size : sizes) parts.push_back(take_front(whole, size));
}

template <class Byte, class Call>
void in_chunks(std::span<Byte> data, std::size_t most, const Call& call) {
  while (!data.empty()) call(take_front(data, std::min(most, data.size())));
}

}  // namespace hvd::detail
