// A checkpoint's manifest.json; docs/checkpoints.md has the format.
#pragma once

#include <stdexcept>
#include <string_view>

#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/commits.hpp"

namespace hvdrun {

struct Manifest {
  static constexpr int kVersion = 1;
  static constexpr std::size_t kMaxBytes = std::size_t{64} << 20;

  protocol::HeldCommit commit;           ///< Complete, with its parts ascending.
  std::vector<std::uint32_t> checksums;  ///< Of those.
};

class DamagedCheckpoint : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string to_text(const Manifest& manifest);
/// Throws DamagedCheckpoint, or std::runtime_error for a whole manifest of a later version.
Manifest parse_manifest(std::string_view text);

}  // namespace hvdrun
