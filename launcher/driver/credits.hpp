#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// The bytes of one stream that each of that many hosts may have on their way: its share of the driver's memory.
std::uint32_t window_among(int hosts);

/// What the driver gives back on one link, for output and spans that it has written.
class Credits {
 public:
  /// The agent begins with this window, for each stream and for spans.
  explicit Credits(std::uint32_t first_window) : first_window_(first_window) {}

  /// A quarter of the window at a time, since each message wakes an sshd and an agent.
  std::optional<wire::OutputCredit> for_output(const wire::OutputCredit& written);
  /// Spans that must wait are soon dropped, so their window is the share among the hosts that are there now. It is
  /// never below the first.
  std::optional<wire::TraceCredit> for_spans(std::uint32_t written, int hosts);

 private:
  std::uint32_t first_window_;
  std::array<std::uint32_t, 2> output_owed_{};
  std::int64_t extra_spans_ = 0;  ///< Granted beyond the first window.
};

}  // namespace hvdrun
