#pragma once

#include <string>

#include "launcher/namespace.hpp"
#include "launcher/process_limits.hpp"

namespace hvdrun {

/// Call it before any thread starts.
ProcessLimits read_process_limits();

/// As far as this process's hard limits allow. The limit on locked memory is never lowered: login nodes often have a
/// small one, under which RDMA fails. Makes only system calls.
void apply_process_limits(const ProcessLimits& limits);

/// This process can open no further file.
bool is_out_of_descriptors();

/// The message; and where it tells of too many open files, which limit that is and how to raise it.
std::string with_descriptor_limit(std::string message);

}  // namespace hvdrun
