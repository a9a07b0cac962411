#pragma once

#include <string>

#include "launcher/base/namespace.hpp"
#include "launcher/base/process_limits.hpp"

namespace hvdrun {

/// Call it before any thread starts.
ProcessLimits read_process_limits();

/// As far as this process's hard limits allow. The limit on locked memory is never lowered: login nodes often have a
/// small one, under which RDMA fails. Makes only system calls.
void apply_process_limits(const ProcessLimits& limits);

/// This process cannot open that many further files.
bool is_out_of_descriptors(int wanted = 1);

/// Whether fs.pipe-user-pages-soft is off, or this process has a capability that exempts it.
bool are_pipe_pages_unlimited();

/// Adds the limit on open files to an error message, if that limit is or may be the cause.
std::string with_descriptor_limit(std::string message);

}  // namespace hvdrun
