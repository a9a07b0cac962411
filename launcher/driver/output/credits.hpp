#pragma once

#include <cstdint>

namespace hvdrun {

/// The bytes of one stream that each of that many hosts may have on their way: its share of the driver's memory.
std::uint32_t window_among(int hosts);

/// The driver's account of one host's window, for a stream of output or for spans. It follows the share among the hosts
/// that are there, but is never less than the agent began with.
class CreditWindow {
 public:
  /// Credit is counted in units of `unit_bytes`.
  CreditWindow(std::uint32_t first_bytes, std::uint32_t unit_bytes)
      : unit_bytes_(unit_bytes), least_(first_bytes / unit_bytes), size_(least_) {}

  /// The credit to send now that so much has been written. Mostly 0, since each message wakes an sshd and an agent. The
  /// window changes by no more than was written, so a quiet host never holds a large one.
  std::uint32_t repay(std::uint32_t written, int hosts);

 private:
  std::int64_t unit_bytes_;
  std::int64_t least_;
  std::int64_t size_;
  std::int64_t owed_ = 0;
};

}  // namespace hvdrun
