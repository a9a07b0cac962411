#pragma once

#include <vector>

#include "launcher/supervisor/diagnosis.hpp"

namespace hvdrun {

/// The ranks whose own work in a step takes half as long again as the median rank's, by a margin of at least a tenth of
/// the step. Collectives make all steps equally long, so the waits in them are left out.
std::vector<int> stragglers(const RankViews& views);

}  // namespace hvdrun
