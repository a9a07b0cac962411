#pragma once

#include "launcher/agent/job_command.hpp"
#include "launcher/agent/rendezvous/pmix_server.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

struct Inspection {
  wire::HostReport report;           ///< Without the ports and the software.
  JobCommand command;                ///< With an interpreter before a Python script.
  std::string python;                ///< The one that the command uses, or would use.
  const PmixPlugin* pmix = nullptr;  ///< If it is wanted, and loads.
};

/// Describes this host, and whether the command's directory and program are usable. Blocks on the file system.
Inspection inspect_host(const wire::JobSetup& job, const wire::HostSetup& host, JobCommand command);

}  // namespace hvdrun
