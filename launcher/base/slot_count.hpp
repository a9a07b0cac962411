#pragma once

#include <cstdint>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Where a host's slots come from: its entry, or a count on the host. `automatic` is GPUs if it has any, or else cores.
enum class SlotCount : std::uint8_t { listed, gpu, cpu, automatic, last = automatic };

/// The value of --nproc-per-node; empty for `listed`.
inline std::string_view name_of(SlotCount count) {
  if (count == SlotCount::listed) return "";
  return count == SlotCount::gpu ? "gpu" : count == SlotCount::cpu ? "cpu" : "auto";
}

inline constexpr std::string_view kNoGpuFound =
    "--nproc-per-node gpu finds no NVIDIA GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES, or write auto";

}  // namespace hvdrun
