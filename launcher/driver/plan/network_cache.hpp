// The cache of network choices: a JSON file for each list of hosts, in $XDG_CACHE_HOME/hvdrun.
//
//   {"format": 1, "saved": <seconds since 1970>, "fingerprint": "...", "addresses": ["10.0.0.1", ...]}
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/host.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// It only saves time, so nothing here fails: a file that is stale, damaged or of another format is not used.
class NetworkCache {
 public:
  using Time = std::chrono::system_clock::time_point;
  static constexpr int kFormat = 1;
  static constexpr std::chrono::minutes kLifetime{60};

  NetworkCache(const Environment& variables, const std::vector<Host>& hosts,
               const std::vector<std::string>& interfaces);

  std::optional<KnownNetwork> load(Time now) const;
  /// Replaces the file atomically, and removes those that have expired.
  void store(const KnownNetwork& network, Time now) const;
  void remove() const;

 private:
  std::string directory_;
  std::string path_;
};

}  // namespace hvdrun
