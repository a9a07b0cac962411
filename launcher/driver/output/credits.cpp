#include "launcher/driver/output/credits.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {

std::uint32_t window_among(int hosts) {
  constexpr int kBudgetBytes = 2 << 20;
  constexpr int kMinBytes = 16 << 10;
  constexpr int kMaxBytes = 1 << 20;
  return std::clamp(kBudgetBytes / std::max(hosts, 1), kMinBytes, kMaxBytes);
}

std::uint32_t CreditWindow::repay(std::uint32_t written, int hosts) {
  owed_ += written;
  if (owed_ < size_ / 4) return 0;
  const std::int64_t wanted = std::max(window_among(hosts) / unit_bytes_, least_);
  const std::int64_t change = std::clamp(wanted - size_, -owed_, owed_);
  size_ += change;
  const auto credit = static_cast<std::uint32_t>(owed_ + change);
  owed_ = 0;
  return credit;
}

}  // namespace hvdrun
