#pragma once

#include <hvd/types.hpp>

#include <utility>

namespace hvd::detail {

/// The vector for a result whose size an operation learns only on the way.
template <class T>
class HostResult {
 public:
  using Values = std::vector<T>;
  using WithSplits = Received<T>;

  void* allocate(std::size_t count) {
    values_.resize(count);
    return values_.data();
  }

  Values take() {
    if constexpr (std::is_same_v<T, bool>) {
      return Values(values_.begin(), values_.end());
    } else {
      return std::move(values_);
    }
  }

 private:
  // A vector<bool> has no array to write to.
  std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values_;
};

}  // namespace hvd::detail
