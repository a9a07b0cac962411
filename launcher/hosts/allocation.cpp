#include "launcher/hosts/allocation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

/// LSF cuts LSB_HOSTS short at this length.
constexpr std::size_t kLsbHostsLimit = 4096;

[[noreturn]] void refuse_allocation(std::string_view scheduler, std::string_view problem) {
  throw UsageError(
      fmt::format("cannot read the {} allocation: {}. Name the hosts with -H or --hostfile", scheduler, problem));
}

/// In an allocation a host may well come up again, and a bare name is one slot.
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

/// "4(x3),2" is 4, 4, 4, 2.
std::vector<int> slurm_task_counts(std::string_view text, std::size_t hosts) {
  std::vector<int> counts;
  for (const std::string_view item : split(text, ',')) {
    const std::size_t open = item.find("(x");
    const auto count = parse_number<int>(trim(item.substr(0, open)));
    std::optional<std::size_t> repeats = 1;
    if (open != std::string_view::npos) {
      repeats =
          item.ends_with(')') ? parse_number<std::size_t>(item.substr(open + 2, item.size() - open - 3)) : std::nullopt;
    }
    if (!count || *count < 0 || *count > kMaxSlotsPerHost || !repeats) {
      refuse_allocation("Slurm", fmt::format("SLURM_TASKS_PER_NODE is {}, not a list such as 4(x3),2", quote(text)));
    }
    counts.insert(counts.end(), std::min(*repeats, hosts + 1), *count);
    if (counts.size() > hosts) break;
  }
  if (counts.size() != hosts) {
    refuse_allocation("Slurm", fmt::format("SLURM_TASKS_PER_NODE is {}, which does not fit the {} of the node list",
                                           quote(text), counted(hosts, "host")));
  }
  return counts;
}

HostList slurm_allocation(const Environment& variables, HostListRules rules) {
  const char* source = lookup(variables, "SLURM_JOB_NODELIST") ? "SLURM_JOB_NODELIST" : "SLURM_NODELIST";
  const auto nodes = lookup(variables, source);
  if (!nodes) refuse_allocation("Slurm", "SLURM_JOB_NODELIST is not set");
  HostList list = allocation_from_text("Slurm", *nodes, source, false, rules);
  const auto tasks = lookup(variables, "SLURM_TASKS_PER_NODE");
  if (!tasks) refuse_allocation("Slurm", "SLURM_TASKS_PER_NODE is not set");
  const std::vector<int> counts = slurm_task_counts(*tasks, list.hosts.size());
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

std::set<std::string> slurm_nodes(const Environment& variables) try {
  std::set<std::string> names;
  if (!lookup(variables, "SLURM_JOB_ID")) return names;
  for (const Host& host : slurm_allocation(variables, {}).hosts) names.insert(host.name);
  return names;
} catch (const UsageError&) {
  return {};
}

std::optional<HostList> read_allocation(const Environment& variables, HostListRules rules) {
  const auto any_set = [&](std::initializer_list<std::string_view> names) {
    return std::any_of(names.begin(), names.end(), [&](std::string_view name) { return lookup(variables, name); });
  };
  if (any_set({"SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_NODELIST"})) return slurm_allocation(variables, rules);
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
