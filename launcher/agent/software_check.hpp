#pragma once

#include <functional>
#include <string>

#include "launcher/agent/context.hpp"
#include "launcher/agent/job_command.hpp"
#include "launcher/os/command_output.hpp"

namespace hvdrun {

/// For --check-hosts: asks the Python that the command would use, and nvidia-smi, for their versions.
class SoftwareCheck : NonMovable {
 public:
  SoftwareCheck(const AgentContext& agent, const JobCommand& command, const std::string& python,
                std::function<void(wire::SoftwareVersions)> done);

 private:
  void answered();

  std::function<void(wire::SoftwareVersions)> done_;
  wire::SoftwareVersions versions_;
  int unanswered_ = 2;
  CommandOutput python_;
  CommandOutput gpu_driver_;
};

}  // namespace hvdrun
