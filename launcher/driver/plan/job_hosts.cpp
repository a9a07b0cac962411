#include "launcher/driver/plan/job_hosts.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/external/hand_over.hpp"
#include "launcher/driver/plan/discovery.hpp"
#include "launcher/hosts/allocation.hpp"
#include "launcher/os/host_resources.hpp"

namespace hvdrun {
namespace {

/// `wanted` is what -np or --max-np asks for.
HostList this_machine(const Settings& settings, const Environment& inherited, std::optional<int> wanted) {
  int slots = settings.has_processes_per_node ? settings.slots_per_host : wanted.value_or(settings.slots_per_host);
  if (settings.slot_count != SlotCount::listed) {
    Environment variables = inherited;
    overlay(variables, settings.assigned);
    slots = count_slots(settings.slot_count, usable_cores(), count_gpus(variables));
    if (slots == 0) throw UsageError(std::string(kNoGpuFound));
  }
  const bool has_size =
      wanted || settings.is_slots_per_host_given || settings.has_processes_per_node || settings.host_count;
  if (!has_size && settings.mode != Mode::check_hosts) {
    throw UsageError("how many ranks? Give -np N, or hosts with slots: -H host1:4,host2:4 or --hostfile FILE");
  }
  if (slots > kMaxSlotsPerHost) {
    throw UsageError(fmt::format("-np is more than the limit of {} ranks on one host", kMaxSlotsPerHost));
  }
  return {.origin = "this machine", .hosts = {{.name = "localhost", .slots = slots}}};
}

HostList listed_hosts(const Settings& settings, const Environment& inherited) {
  HostListRules rules{.default_slots = settings.slots_per_host,
                      .is_default_given = settings.is_slots_per_host_given,
                      .default_port = settings.login.port};
  if (!settings.hosts.empty() || !settings.hostfiles.empty()) {
    rules.slot_count = settings.slot_count;
    HostList list = settings.hosts.empty() ? read_hostfiles(settings.hostfiles, rules)
                                           : parse_host_list(settings.hosts, "-H", rules);
    if (settings.has_processes_per_node && !list.has_bare_names) {
      list.warnings.push_back(
          fmt::format("--nproc-per-node has no effect, because {} gives every host its slots", list.origin));
    }
    return list;
  }
  if (!settings.discovery_script.empty()) return discover_hosts(settings, inherited);
  const RecoveryRules& recovery = settings.recovery;
  const std::optional<int> wanted =
      recovery.is_elastic && recovery.max_ranks < kMaxRanks ? recovery.max_ranks : settings.ranks;
  const bool is_standalone = settings.host_count && settings.host_count->count == 1;
  auto allocation =
      is_standalone ? std::nullopt : read_allocation(inherited, rules, wanted.value_or(recovery.min_ranks));
  if (!allocation) return this_machine(settings, inherited, wanted);
  if (settings.launcher == Launcher::jsrun) allocation = jsrun_hosts(std::move(*allocation), settings, inherited);
  // A batch script for torchrun asks for one task on each node, whatever the number of ranks.
  for (Host& host : allocation->hosts) {
    if (!settings.has_processes_per_node) break;
    host.slots = settings.slots_per_host;
    host.slot_count = settings.slot_count;
  }
  return std::move(*allocation);
}

}  // namespace

HostList find_job_hosts(const Settings& settings, const Environment& inherited) {
  HostList list = listed_hosts(settings, inherited);
  if (settings.host_count && settings.host_count->count != std::ssize(list.hosts)) {
    throw UsageError(fmt::format(
        "{} asks for {}, but {} has {}. Start hvdrun only once, and name the hosts with -H "
        "host1,host2 or --hostfile",
        settings.host_count->flag, counted(settings.host_count->count, "host"), list.origin, list.hosts.size()));
  }
  if (settings.launcher != Launcher::hvdrun && (list.has_uncounted_slots() || settings.sync_limit)) {
    throw UsageError(fmt::format("{} needs hvdrun's agents, but {} would start this job",
                                 settings.sync_limit ? "--sync" : "counting each host's slots",
                                 settings.launcher == Launcher::jsrun ? "jsrun" : "mpirun"));
  }
  return list;
}

}  // namespace hvdrun
