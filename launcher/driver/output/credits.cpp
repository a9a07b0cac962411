#include "launcher/driver/output/credits.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {

std::uint32_t window_per_host(int hosts) {
  constexpr int kBudgetBytes = 2 << 20;
  constexpr int kMinBytes = 16 << 10;
  constexpr int kMaxBytes = 1 << 20;
  return std::clamp(kBudgetBytes / std::max(hosts, 1), kMinBytes, kMaxBytes);
}

std::uint32_t CreditWindow::release(std::uint32_t written, int hosts) {
  unreleased_ += written;
  if (unreleased_ < size_ / 4) return 0;
  const std::int64_t wanted = std::max(window_per_host(hosts) / unit_bytes_, min_size_);
  const std::int64_t change = std::clamp(wanted - size_, -unreleased_, unreleased_);
  size_ += change;
  const auto credit = static_cast<std::uint32_t>(unreleased_ + change);
  unreleased_ = 0;
  return credit;
}

}  // namespace hvdrun
