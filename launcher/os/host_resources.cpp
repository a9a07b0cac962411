#include "launcher/os/host_resources.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <array>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// The tightest CPU limit of this process's cgroup and its ancestors, in either cgroup version.
int capped_by_cgroup(int cores) {
  const std::string memberships = try_read_file("/proc/self/cgroup").value_or("");
  const auto content = [](const std::string& path) { return try_read_file(path).value_or(""); };
  for (const std::string_view line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    const bool unified = fields.size() >= 3 && fields[1].empty();
    if (fields.size() < 3 || (!unified && fmt::format(",{},", fields[1]).find(",cpu,") == std::string::npos)) continue;
    for (std::string group(fields[2]);; group.resize(group.rfind('/'))) {
      const std::string directory = (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu") + group;
      const std::string limit =
          unified ? content(directory + "/cpu.max")
                  : content(directory + "/cpu.cfs_quota_us") + content(directory + "/cpu.cfs_period_us");
      cores = std::min(cores, cores_of_quota(limit).value_or(cores));
      if (group.find('/') == std::string::npos) break;
    }
  }
  return cores;
}

}  // namespace

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};
  std::vector<int> cpus;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return {0};
  for (int cpu = 0; cpu < static_cast<int>(sizeof mask) * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int usable_cores() { return capped_by_cgroup(static_cast<int>(allowed_cpus().size())); }

int count_gpus(const Environment& environment) {
  constexpr int kMaxGpus = 64;
  int devices = 0;
  for (int index = 0; index < kMaxGpus; ++index) {
    if (::access(fmt::format("/dev/nvidia{}", index).c_str(), F_OK) == 0) ++devices;
  }
  const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
  if (visible == environment.end()) return devices;
  return visible->second == "-1" ? 0 : std::min(devices, static_cast<int>(split(visible->second, ',').size()));
}

std::optional<int> cores_of_quota(std::string_view quota_and_period) {
  const auto words = split_words(quota_and_period);
  if (words.size() != 2) return std::nullopt;
  const auto quota = parse_number<std::int64_t>(words[0]).value_or(0);
  const auto period = parse_number<std::int64_t>(words[1]).value_or(0);
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::max<std::int64_t>(quota / period, 1));
}

int count_slots(SlotCount what, int cores, int gpus) {
  return what == SlotCount::gpu || (what == SlotCount::automatic && gpus > 0) ? gpus : cores;
}

}  // namespace hvdrun
