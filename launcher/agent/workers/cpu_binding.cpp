#include "launcher/agent/workers/cpu_binding.hpp"

#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <map>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// The first number of a file such as "3" or "3,35" or "2-3".
std::optional<int> first_number_in(const std::string& path) {
  const std::string text = try_read_file(path).value_or("");
  return parse_number<int>(std::string_view(text).substr(0, text.find_first_not_of("0123456789")));
}

/// A CPU's directory has an entry nodeN, unless the kernel lacks NUMA.
int numa_node_of(const std::string& cpu_directory) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(cpu_directory, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) return parse_number<int>(name.substr(4)).value_or(0);
  }
  return 0;
}

}  // namespace

std::vector<std::vector<int>> binding_domains(wire::Binding binding, const std::vector<int>& cpus,
                                              const std::string& root) {
  if (binding == wire::Binding::none) return {};
  std::map<std::array<int, 3>, std::vector<int>> cpus_by_position;
  for (const int cpu : cpus) {
    const std::string directory = fmt::format("{}/sys/devices/system/cpu/cpu{}", root, cpu);
    const int socket = first_number_in(directory + "/topology/core_siblings_list").value_or(0);
    const int node = numa_node_of(directory);
    const int core = first_number_in(directory + "/topology/thread_siblings_list").value_or(cpu);
    std::array position = {socket, node, core};
    if (binding == wire::Binding::numa) position = {node};
    if (binding == wire::Binding::socket) position = {socket};
    cpus_by_position[position].push_back(cpu);
  }
  std::vector<std::vector<int>> domains;
  domains.reserve(cpus_by_position.size());
  for (auto& [position, members] : cpus_by_position) domains.push_back(std::move(members));
  return domains;
}

std::size_t domain_of_rank(wire::Binding binding, int local_rank, int local_size, std::size_t domains) {
  const auto rank = static_cast<std::size_t>(local_rank);
  return binding == wire::Binding::core ? rank % domains : rank * domains / local_size;
}

}  // namespace hvdrun
