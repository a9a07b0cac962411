#include "launcher/agent/host_inspection.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/agent/rendezvous/mpi_service.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/os/plugins.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};
  std::vector<int> cpus;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return {0};
  for (int cpu = 0; cpu < static_cast<int>(sizeof mask) * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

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

void check_directory(wire::HostReport& report) {
  struct stat status {};
  int error = ::stat(report.directory.c_str(), &status) != 0 ? errno : 0;
  if (error == 0 && !S_ISDIR(status.st_mode)) error = ENOTDIR;
  if (error == 0 && ::access(report.directory.c_str(), X_OK) != 0) error = errno;
  if (error == 0) return;
  report.host_error = wire::HostError::directory;
  report.host_error_text = fmt::format("cannot use the working directory {}: {}. Create it there, or use --wdir",
                                       quote(report.directory), error_text(error));
}

void check_program(const std::string& program, const Environment& environment, wire::HostReport& report) {
  try {
    find_program(program, environment, report.directory);
  } catch (const std::system_error& error) {
    if (error.code().value() != ENOENT) {
      report.host_error = wire::HostError::program_not_executable;
      report.host_error_text = fmt::format("the program {} is not executable", quote(program));
      return;
    }
    report.host_error = wire::HostError::program_missing;
    std::string where = program.starts_with('/') ? "" : " in " + printable(report.directory);
    if (program.find('/') == std::string::npos) {
      const bool in_directory = !program.empty() && ::access((report.directory + "/" + program).c_str(), F_OK) == 0;
      where = in_directory ? fmt::format(" on the PATH; did you mean ./{}?", printable(program)) : " on the PATH";
    }
    report.host_error_text = fmt::format("the program {} is not found{}", quote(program), where);
    if (program.find_first_of(" ;|&") != std::string::npos)
      report.host_error_text += fmt::format(". {}", kQuotedCommandAdvice);
  }
}

}  // namespace

std::optional<int> cores_of_quota(std::string_view quota_and_period) {
  const auto words = split_words(quota_and_period);
  if (words.size() != 2) return std::nullopt;
  const auto quota = parse_number<std::int64_t>(words[0]).value_or(0);
  const auto period = parse_number<std::int64_t>(words[1]).value_or(0);
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::max<std::int64_t>(quota / period, 1));
}

wire::HostReport inspect_host(const wire::JobSetup& job, const wire::HostSetup& host, const Environment& environment) {
  const Account account = current_account();
  wire::HostReport report{
      .version = std::string(version()),
      .user = account.name,
      .directory = host.directory.starts_with('~') ? account.home + host.directory.substr(1) : host.directory,
      .local = host.local};
  report.boot_id = trim(try_read_file("/proc/sys/kernel/random/boot_id").value_or(host_name()));
  report.cpus = allowed_cpus();
  report.usable_cores = capped_by_cgroup(static_cast<int>(report.cpus.size()));
  report.gpus = count_gpus(environment);
  report.addresses = list_interface_addresses();
  // The id includes the addresses, because clones of a running virtual machine share their boot id.
  std::error_code ignored;
  report.network_id = report.boot_id + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
  for (const InterfaceAddress& address : report.addresses) report.network_id += " " + address.address;

  if (job.serves_mpi || job.check_only) report.mpi_error = check_pmix_plugin();
  // A job leaves libmpi to its ranks, since loading it is slow.
  if (job.check_only && report.mpi_error.empty()) report.mpi_error = check_mpi_plugins();
  check_directory(report);
  if (report.host_error == wire::HostError::none && !job.command.empty()) {
    check_program(job.command.front(), environment, report);
    const bool may_be_host =
        job.command.size() > 1 && is_word_of(job.command[0], "_.-@") && job.command[1].starts_with("./");
    if (report.host_error == wire::HostError::program_missing && may_be_host) {
      report.host_error_text += ". If it is a host, put a comma before it, and no space";
    }
  }
  return report;
}

}  // namespace hvdrun
