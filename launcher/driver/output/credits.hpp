#pragma once

#include <cstdint>

namespace hvdrun {

/// The bytes of one stream that each host may have in flight: its share of the driver's memory.
std::uint32_t window_per_host(int hosts);

/// The driver's account of one host's window, for a stream of output or for spans. It follows the share among the
/// connected hosts, but never falls below its initial size.
class CreditWindow {
 public:
  /// Credit is counted in units of `unit_bytes`.
  CreditWindow(std::uint32_t first_bytes, std::uint32_t unit_bytes)
      : unit_bytes_(unit_bytes), min_size_(first_bytes / unit_bytes), size_(min_size_) {}

  /// The credit to send now that so much has been written. Mostly 0, since each message wakes an sshd and an agent. The
  /// window changes by no more than was written, so a quiet host never holds a large one.
  std::uint32_t release(std::uint32_t written, int hosts);

 private:
  std::int64_t unit_bytes_;
  std::int64_t min_size_;
  std::int64_t size_;
  std::int64_t unreleased_ = 0;
};

}  // namespace hvdrun
