#include "launcher/agent/host_inspection.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/agent/rendezvous/pmix_service.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/os/host_resources.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/os/plugins.hpp"
#include "launcher/os/python.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

void check_directory(bool could_sync, wire::HostReport& report) {
  struct stat status {};
  int error = ::stat(report.directory.c_str(), &status) != 0 ? errno : 0;
  if (error == 0 && !S_ISDIR(status.st_mode)) error = ENOTDIR;
  if (error == 0 && ::access(report.directory.c_str(), X_OK) != 0) error = errno;
  if (error == 0) return;
  report.host_error = wire::HostError::directory;
  report.host_error_text =
      fmt::format("cannot use the working directory {}: {}. Create it there, or use --wdir{}", quote(report.directory),
                  error_text(error), could_sync ? ", or have --sync copy the current directory" : "");
}

void check_script(const std::string& script, wire::HostReport& report) {
  if (::access((std::filesystem::path(report.directory) / script).c_str(), R_OK) == 0) return;
  report.program = script.find('/') == std::string::npos ? "./" + script : script;
  report.host_error = wire::HostError::program_missing;
  report.host_error_text =
      fmt::format("cannot read the script {}{}: {}", quote(script),
                  script.starts_with('/') ? "" : " in " + printable(report.directory), error_text(errno));
}

void check_program(const std::string& program, const Environment& environment, wire::HostReport& report) {
  report.program = program;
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

/// Puts an interpreter before the command if it needs one.
void check_command(const wire::JobSetup& job, Inspection& inspection) {
  wire::HostReport& report = inspection.report;
  auto& [words, environment, directory] = inspection.command;
  if (!job.python.empty() && needs_python(words, environment, directory)) {
    if (words.front() != "-m") check_script(words.front(), report);
    words.insert(words.begin(), inspection.python);
    report.lacks_python = inspection.python != job.python;
  }
  if (report.host_error == wire::HostError::none) check_program(words.front(), environment, report);
  if (report.host_error != wire::HostError::program_missing) return;
  if (is_word_of(job.command[0], "_.-@") && job.command.size() > 1 && job.command[1].starts_with("./")) {
    report.host_error_text += ". If it is a host, put a comma before it, and no space";
  } else if (!report.local && report.program.find('/') != std::string::npos) {
    report.host_error_text += job.syncs
                                  ? ". --sync copies neither Python nor what a link leads to outside the directory"
                                  : ". --sync copies it to the hosts";
  }
}

}  // namespace

Inspection inspect_host(const wire::JobSetup& job, const wire::HostSetup& host, JobCommand command) {
  Inspection inspection{.report = {.version = std::string(version()),
                                   .user = current_account().name,
                                   .directory = command.directory,
                                   .local = host.local}};
  inspection.command = std::move(command);
  wire::HostReport& report = inspection.report;
  const auto& [words, environment, directory] = inspection.command;
  report.boot_id = trim(try_read_file("/proc/sys/kernel/random/boot_id").value_or(host_name()));
  report.cpus = allowed_cpus();
  report.usable_cores = usable_cores();
  report.gpus = count_gpus(environment);
  report.addresses = list_interface_addresses();
  // The id includes the addresses, because clones of a running virtual machine share their boot id.
  std::error_code ignored;
  report.network_id = report.boot_id + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
  for (const InterfaceAddress& address : report.addresses) report.network_id += " " + address.address;

  try {
    if (job.serves_mpi || job.check_only) inspection.pmix = &load_pmix_plugin(environment);
  } catch (const std::runtime_error& error) {
    report.mpi_error = error.what();
  }
  // A job leaves libmpi to its ranks, since loading it is slow.
  if (job.check_only && report.mpi_error.empty()) report.mpi_error = check_mpi_plugins(environment);
  if (!job.python.empty()) inspection.python = available_python(job.python, environment, directory);
  check_directory(!host.local && !job.syncs, report);
  if (report.host_error == wire::HostError::none && !words.empty()) check_command(job, inspection);
  if (!words.empty() && is_python(words.front())) inspection.python = words.front();
  if (host.slot_count != SlotCount::listed)
    report.slots = count_slots(host.slot_count, report.usable_cores, report.gpus);
  if (host.slot_count == SlotCount::gpu && report.gpus == 0 && report.host_error == wire::HostError::none) {
    report.host_error = wire::HostError::other;
    report.host_error_text = kNoGpuFound;
  }
  return inspection;
}

}  // namespace hvdrun
