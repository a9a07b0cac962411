#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

enum class HostKeyPolicy : std::uint8_t { accept_new, strict, off };

/// The policy as an argument for `ssh -o`.
inline std::string openssh_option(HostKeyPolicy policy) {
  if (policy == HostKeyPolicy::accept_new) return "StrictHostKeyChecking=accept-new";
  return policy == HostKeyPolicy::strict ? "StrictHostKeyChecking=yes" : "StrictHostKeyChecking=no";
}

/// How to reach the hosts. What is left empty is for ssh_config to decide.
struct LoginOptions {
  std::optional<int> port;
  std::string identity_file;
  std::optional<HostKeyPolicy> host_key_policy;
  std::vector<std::string> rsh;  ///< A command in place of SSH.
  std::string agent_path;
  std::set<std::string> srun_nodes;
  Environment srun_environment;
  /// For OpenSSH's client, or the `rsh` command. The members above override them.
  std::vector<std::string> ssh_arguments;
};

}  // namespace hvdrun
