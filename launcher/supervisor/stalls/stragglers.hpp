#pragma once

#include <vector>

#include "launcher/supervisor/stalls/diagnosis.hpp"

namespace hvdrun {

/// Of at least one value.
double lower_median(std::vector<double> values);

/// Whether a rank's own work in a step takes half as long again as the median rank's, by a margin of at least a tenth
/// of the step. Collectives make all steps equally long, so the waits in them are left out.
bool is_straggler(double busy, double median_busy, double step);

std::vector<int> stragglers(const RankStatuses& views);

}  // namespace hvdrun
