// How NCCL sees its host and its network. It reads its settings once in a process.
#pragma once

#include <optional>
#include <string>

namespace gpu_double {

/// From the environment, or else from NCCL's configuration files.
std::optional<std::string> nccl_setting(const std::string& name);
/// Equal for ranks that NCCL takes to be on one host.
std::string nccl_host();
/// The first that NCCL_SOCKET_IFNAME matches; without that, the first besides loopback, or else loopback. Empty if
/// none.
std::string nccl_interface();

}  // namespace gpu_double
