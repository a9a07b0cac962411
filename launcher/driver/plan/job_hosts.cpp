#include "launcher/driver/plan/job_hosts.hpp"

#include <fmt/core.h>

#include "launcher/base/usage_error.hpp"
#include "launcher/driver/external/hand_over.hpp"
#include "launcher/driver/plan/discovery.hpp"
#include "launcher/hosts/allocation.hpp"

namespace hvdrun {

HostList find_job_hosts(const Settings& settings, const Environment& inherited) {
  const HostListRules rules{.default_slots = settings.slots_per_host,
                            .is_default_given = settings.is_slots_per_host_given,
                            .default_port = settings.login.port};
  if (!settings.hosts.empty()) return parse_host_list(settings.hosts, "-H", rules);
  if (!settings.hostfiles.empty()) return read_hostfiles(settings.hostfiles, rules);
  if (!settings.discovery_script.empty()) return discover_hosts(settings, inherited);
  const RecoveryRules& recovery = settings.recovery;
  const std::optional<int> slots =
      recovery.is_elastic && recovery.max_ranks < kMaxRanks ? recovery.max_ranks : settings.ranks;
  if (auto allocation = read_allocation(inherited, rules, slots.value_or(recovery.min_ranks))) {
    return settings.launcher == Launcher::jsrun ? jsrun_hosts(std::move(*allocation), settings, inherited)
                                                : std::move(*allocation);
  }
  if (!slots && settings.mode != Mode::check_hosts) {
    throw UsageError("how many ranks? Give -np N, or hosts with slots: -H host1:4,host2:4 or --hostfile FILE");
  }
  if (slots > kMaxSlotsPerHost) {
    throw UsageError(fmt::format("-np is more than the limit of {} ranks on one host", kMaxSlotsPerHost));
  }
  return {.origin = "this machine", .hosts = {{.name = "localhost", .slots = slots.value_or(1)}}};
}

}  // namespace hvdrun
