// What hvdrun sends to a host that has no agent of this version. install_agent.sh is the other side.
#pragma once

#include <string>
#include <vector>

#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// This install's agent and plug-ins.
class AgentBundle {
 public:
  /// Reads the files on first use. Throws std::system_error.
  static const AgentBundle& get();

  /// For /bin/sh's stdin. With `distrusts_cache`, a cached copy is tried out before it is used.
  std::string install_script(bool distrusts_cache) const;
  /// By the number that the script asks for.
  const std::vector<SharedBytes>& files() const { return files_; }

 private:
  AgentBundle();

  std::vector<SharedBytes> files_;
  std::string listing_;
  std::string id_;
};

}  // namespace hvdrun
