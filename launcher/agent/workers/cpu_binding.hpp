#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// Groups the `cpus` by core, NUMA node or socket, by what `root`'s /sys says. Neighbours in the machine are neighbours
/// in the result. Empty for no binding.
std::vector<std::vector<int>> binding_domains(wire::Binding binding, const std::vector<int>& cpus,
                                              const std::string& root = "");

/// Ranks take the cores one after the other, wrapping round; they share out the larger domains in even blocks,
/// so that neighbouring ranks stay together.
std::size_t domain_of_rank(wire::Binding binding, int local_rank, int local_size, std::size_t domains);

}  // namespace hvdrun
