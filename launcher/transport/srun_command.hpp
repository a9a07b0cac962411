#pragma once

#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {

/// Whether the host is a node of the Slurm allocation, and the user has given no SSH setting for it.
bool is_for_srun(const LoginOptions& options, const Host& host);

/// One task that has all of the allocation's share of the node.
SpawnRequest srun_request(const LoginOptions& options, const Host& host, const std::string& program);

}  // namespace hvdrun
