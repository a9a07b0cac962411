// The part of --check-hosts' output that --measure adds.
#pragma once

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/startup/measurements.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {

std::string measurement_table(const Measurements& measurements, const std::vector<Finding>& findings,
                              const Placement& placement);
/// To a document that has an entry for each host.
void add_measurements(Json& document, const Measurements& measurements, const std::vector<Finding>& findings,
                      const Placement& placement);

}  // namespace hvdrun
