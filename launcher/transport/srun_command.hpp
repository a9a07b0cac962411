#pragma once

#include "launcher/base/login_options.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {

/// It is a node of the Slurm allocation, and nothing that the user has said about it is meant for SSH.
bool is_for_srun(const LoginOptions& options, const Host& host);

/// One task that has all of the allocation's share of the node.
SpawnRequest srun_request(const LoginOptions& options, const Host& host, const std::string& program);

}  // namespace hvdrun
