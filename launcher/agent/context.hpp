#pragma once

#include <functional>

#include "launcher/agent/job_directories.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

using SharedJobMap = std::shared_ptr<const wire::JobMap>;

using SendToDriver = std::function<void(const wire::ToDriver&)>;

/// What all parts of the agent share, once the driver has described the job and the host. It outlives them.
struct AgentContext {
  EventLoop& loop;
  ChildReaper& reaper;
  const JobDirectories& directories;
  wire::JobSetup job;
  wire::HostSetup host;
  SendToDriver send;
  /// Like Mailbox::offload, for work that may create files in the job's directories. Their removal waits for it.
  std::function<void(std::function<Callback()>)> offload;
};

}  // namespace hvdrun
