#pragma once

#include <optional>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// By host, what its agent said about it, if it has answered.
using HostReports = std::vector<std::optional<wire::HostReport>>;

/// By host, whether its ranks compete for cores, so that they must yield and not spin. Containers on one machine
/// share its cores, so ranks are also counted for each kernel. Every host must have answered.
std::vector<bool> oversubscribed_hosts(const Placement& placement, const HostReports& reports);

}  // namespace hvdrun
