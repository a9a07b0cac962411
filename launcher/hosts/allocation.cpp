#include "launcher/hosts/allocation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/slurm_slots.hpp"
#include "launcher/hosts/text_file.hpp"

namespace hvdrun {
namespace {

/// LSF cuts LSB_HOSTS short at this length.
constexpr std::size_t kLsbHostsLimit = 4096;

/// In an allocation a host is often listed several times, and a bare name is one slot.
HostList allocation_from_text(std::string_view scheduler, std::string_view text, std::string_view source, bool numbered,
                              HostListRules rules) {
  rules.default_slots = 1;
  HostListBuilder builder(fmt::format("the {} allocation ({})", scheduler, printable(source)), rules);
  builder.add_text(text, source, numbered);
  HostList list = std::move(builder).finish();
  list.warnings.clear();
  list.has_bare_names = false;
  return list;
}

HostList allocation_from_file(std::string_view scheduler, std::string_view variable, const std::string& path,
                              HostListRules rules) {
  const std::string text = read_text_file(path, fmt::format("{} file", variable), kMaxHostFileBytes);
  return allocation_from_text(scheduler, text, path, true, rules);
}

/// Nothing where only the job's id is set, as in a login that pam_slurm_adopt has put into a job.
std::optional<HostList> slurm_node_list(const Environment& variables, HostListRules rules) {
  for (const char* source : {"SLURM_JOB_NODELIST", "SLURM_NODELIST"}) {
    if (const auto nodes = lookup(variables, source))
      return allocation_from_text("Slurm", *nodes, source, false, rules);
  }
  return std::nullopt;
}

HostList slurm_allocation(HostList list, const Environment& variables, HostListRules rules, int wanted_ranks) {
  const auto given_slots = rules.is_default_given ? std::optional(rules.default_slots) : std::nullopt;
  const std::vector<int> counts = slurm_slots(variables, list.hosts.size(), given_slots, wanted_ranks);
  for (std::size_t i = 0; i < counts.size(); ++i) list.hosts[i].slots = counts[i];
  std::erase_if(list.hosts, [](const Host& host) { return host.slots == 0; });
  if (list.hosts.empty()) refuse_allocation("Slurm", "SLURM_TASKS_PER_NODE gives no host a task");
  if (parse_number<int>(lookup(variables, "SLURM_STEP_NUM_TASKS").value_or("")) > 1) {
    list.warnings.emplace_back("srun has started hvdrun several times, and each runs a whole job. Leave srun out");
  }
  return list;
}

HostList lsf_hosts(const Environment& variables, HostListRules rules) {
  std::string lines;
  if (const auto pairs = lookup(variables, "LSB_MCPU_HOSTS")) {
    const auto words = split_words(*pairs);
    if (words.size() % 2 != 0) {
      refuse_allocation("LSF", fmt::format("LSB_MCPU_HOSTS is {}, not pairs of name and count", quote(*pairs)));
    }
    for (std::size_t i = 0; i < words.size(); i += 2) lines += fmt::format("{} slots={}\n", words[i], words[i + 1]);
    return allocation_from_text("LSF", lines, "LSB_MCPU_HOSTS", false, rules);
  }
  if (const auto path = lookup(variables, "LSB_DJOB_HOSTFILE")) {
    return allocation_from_file("LSF", "LSB_DJOB_HOSTFILE", *path, rules);
  }
  const auto names = lookup(variables, "LSB_HOSTS");
  if (!names) refuse_allocation("LSF", "none of LSB_MCPU_HOSTS, LSB_DJOB_HOSTFILE and LSB_HOSTS is set");
  if (names->size() >= kLsbHostsLimit) refuse_allocation("LSF", "LSB_HOSTS is so long that LSF may have cut it short");
  for (const std::string_view name : split_words(*names)) lines += fmt::format("{}\n", name);
  return allocation_from_text("LSF", lines, "LSB_HOSTS", false, rules);
}

HostList lsf_allocation(const Environment& variables, HostListRules rules) {
  HostList list = lsf_hosts(variables, rules);
  const std::vector<Host>& hosts = list.hosts;
  if (begins_with_launch_node(hosts)) {
    list.warnings.push_back(
        fmt::format("{} has one slot and looks like LSF's launch node, yet it gets rank 0. "
                    "To leave it out, name the other hosts with -H or --hostfile",
                    hosts.front().name));
  }
  return list;
}

}  // namespace

bool begins_with_launch_node(const std::vector<Host>& hosts) {
  return hosts.size() > 1 && hosts.front().slots == 1 &&
         std::all_of(hosts.begin() + 1, hosts.end(), [](const Host& host) { return host.slots > 1; });
}

void refuse_allocation(std::string_view scheduler, std::string_view problem) {
  throw UsageError(
      fmt::format("cannot read the {} allocation: {}. Name the hosts with -H or --hostfile", scheduler, problem));
}

std::set<std::string> slurm_nodes(const Environment& variables) try {
  std::set<std::string> names;
  if (!lookup(variables, "SLURM_JOB_ID")) return names;
  const HostList list = slurm_node_list(variables, {}).value_or(HostList{});
  for (const Host& host : list.hosts) names.insert(host.name);
  return names;
} catch (const UsageError&) {
  return {};
}

std::optional<HostList> read_allocation(const Environment& variables, HostListRules rules, int wanted_ranks) {
  const auto any_set = [&](std::initializer_list<std::string_view> names) {
    return std::any_of(names.begin(), names.end(), [&](std::string_view name) { return lookup(variables, name); });
  };
  if (auto nodes = slurm_node_list(variables, rules)) {
    return slurm_allocation(std::move(*nodes), variables, rules, wanted_ranks);
  }
  if (any_set({"LSB_JOBID", "LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"})) {
    return lsf_allocation(variables, rules);
  }
  if (const auto path = lookup(variables, "PBS_NODEFILE")) {
    return allocation_from_file("PBS", "PBS_NODEFILE", *path, rules);
  }
  if (any_set({"PBS_JOBID"})) refuse_allocation("PBS", "PBS_NODEFILE is not set");
  if (const auto path = lookup(variables, "PE_HOSTFILE")) {
    return allocation_from_file("Grid Engine", "PE_HOSTFILE", *path, rules);
  }
  return std::nullopt;
}

}  // namespace hvdrun
