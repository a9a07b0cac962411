#include "launcher/driver/sync/job_snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {

std::optional<StoredSnapshot> job_snapshot(const Settings& settings, const JobPlan& plan, const Environment& inherited,
                                           const std::function<void(const std::string&)>& log) {
  const auto is_elsewhere = [](const Host& host) {
    return host.name != "localhost" || host.port || !host.user.empty();
  };
  const std::vector<Host>& hosts = plan.recovery.is_elastic ? plan.listed : plan.placement.hosts();
  if (!plan.recovery.has_discovery && std::ranges::none_of(hosts, is_elsewhere)) return std::nullopt;

  SnapshotRequest request{.working_directory = plan.directory, .command = plan.setup.command, .environment = inherited};
  overlay(request.environment, settings.assigned);
  if (settings.sync_limit) {
    request.directory = std::filesystem::current_path();
    const std::filesystem::path shell_path = lookup(inherited, "PWD").value_or("");
    std::error_code ignored;
    if (shell_path.is_absolute() && std::filesystem::equivalent(shell_path, request.directory, ignored))
      request.alias = shell_path;
    request.max_bytes = *settings.sync_limit;
    if (!path_within(request.directory, request.alias, plan.directory)) {
      throw UsageError(
          fmt::format("--sync copies the current directory, and --wdir {} is not in it", quote(settings.wdir)));
    }
  } else if (!runs_own_program(request)) {
    return std::nullopt;
  }
  auto next_notice = std::chrono::steady_clock::now() + kCopyNoticeInterval;
  try {
    return take_snapshot(request, [&](std::uint64_t done, std::uint64_t total) {
      if (std::chrono::steady_clock::now() < next_notice) return;
      next_notice = std::chrono::steady_clock::now() + kCopyNoticeInterval;
      log(fmt::format("--sync: read {} of {}", size_text(done), size_text(total)));
    });
  } catch (const std::runtime_error&) {
    // Hosts that have hvd-bench can still run it.
    if (!settings.sync_limit) return std::nullopt;
    throw;
  }
}

}  // namespace hvdrun
