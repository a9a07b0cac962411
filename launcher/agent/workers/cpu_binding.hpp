#pragma once

#include <vector>

#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// The CPUs of each core, NUMA node or socket that this process may use. Blocks while hwloc reads the machine.
std::vector<std::vector<int>> binding_domains(wire::Binding binding);

/// Ranks take the cores one after the other, wrapping round; they share out the larger domains in even blocks,
/// so that neighbouring ranks stay together.
std::size_t domain_of_rank(wire::Binding binding, int local_rank, int local_size, std::size_t domains);

}  // namespace hvdrun
