#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/slot_count.hpp"

namespace hvdrun {

inline constexpr std::size_t kMaxHostFileBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxHosts = 1'000'000;
/// Repeats count, because a PBS file has a line for each slot.
inline constexpr std::size_t kMaxHostEntries = 4'000'000;
/// PMIx holds a local rank in 16 bits.
inline constexpr int kMaxSlotsPerHost = 65'535;
inline constexpr int kMaxRanks = 4'000'000;

/// What is left empty is for flags and ssh_config to decide.
struct Host {
  std::string name;
  int slots = 1;
  std::string user;
  std::optional<int> port;
  std::vector<int> gpus;
  std::string address;
  std::string wdir;
  SlotCount slot_count = SlotCount::listed;  ///< Otherwise `slots` is 1 until the host has counted them.

  bool operator==(const Host&) const = default;
};

}  // namespace hvdrun
