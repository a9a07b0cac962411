#pragma once

#include <cstdint>
#include <vector>

namespace hvd::detail {

/// What autotuning can change. Its bytes travel from rank 0 to the others.
struct TunedSettings {
  std::uint64_t fusion_bytes = 0;
  double cycle_ms = 0;
  bool hierarchical_allreduce = false;
  bool torus_allreduce = false;
  bool hierarchical_allgather = false;
  bool cache = false;

  bool operator==(const TunedSettings&) const = default;
};

struct Trial {
  TunedSettings settings;
  double score = 0;  ///< Bytes per microsecond: the median of the samples.
  std::vector<double> samples{};
};

}  // namespace hvd::detail
