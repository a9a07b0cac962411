#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/cli/settings.hpp"
#include "launcher/supervisor/job_plan.hpp"
#include "launcher/sync/snapshot.hpp"

namespace hvdrun {

/// How long a copy takes before its progress is shown, and then how often.
inline constexpr std::chrono::seconds kCopyNoticeInterval{2};

/// What the job offers its hosts: the current directory under --sync, and otherwise hvd-bench if that is the program.
/// Nothing for a job on localhost. Blocks, and calls `log` if that takes long. Throws UsageError and
/// std::runtime_error.
std::optional<StoredSnapshot> job_snapshot(const Settings& settings, const JobPlan& plan, const Environment& inherited,
                                           const std::function<void(const std::string&)>& log);

}  // namespace hvdrun
