#include "launcher/driver/credits.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {

std::uint32_t window_among(int hosts) {
  constexpr int kBudgetBytes = 2 << 20;
  constexpr int kLeastBytes = 16 << 10;
  constexpr int kMostBytes = 1 << 20;
  return std::clamp(kBudgetBytes / std::max(hosts, 1), kLeastBytes, kMostBytes);
}

std::optional<wire::OutputCredit> Credits::for_output(const wire::OutputCredit& written) {
  std::uint32_t& owed = output_owed_.at(static_cast<std::size_t>(written.stream));
  owed += written.bytes;
  if (owed < first_window_ / 4) return std::nullopt;
  return wire::OutputCredit{written.stream, std::exchange(owed, 0)};
}

std::optional<wire::TraceCredit> Credits::for_spans(std::uint32_t written, int hosts) {
  const std::int64_t extra_bytes = std::max(window_among(hosts), first_window_) - first_window_;
  const std::int64_t wanted = extra_bytes / std::int64_t{sizeof(protocol::Span)};
  const std::int64_t change = std::max(wanted - extra_spans_, -std::int64_t{written});
  extra_spans_ += change;
  if (written + change == 0) return std::nullopt;
  return wire::TraceCredit{static_cast<std::uint32_t>(written + change)};
}

}  // namespace hvdrun
