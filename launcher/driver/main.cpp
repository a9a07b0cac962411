#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

#include "common/earlier_files.hpp"
#include "common/files.hpp"
#include "common/version.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/base/horovod_output_files.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/cli/help.hpp"
#include "launcher/driver/commands/commands.hpp"
#include "launcher/driver/driver.hpp"
#include "launcher/driver/external/hand_over_record.hpp"
#include "launcher/driver/output/earlier_logs.hpp"
#include "launcher/driver/output/printing.hpp"
#include "launcher/driver/plan/discovery.hpp"
#include "launcher/driver/plan/job_hosts.hpp"
#include "launcher/driver/plan/job_plan.hpp"
#include "launcher/driver/reports/dry_run_report.hpp"
#include "launcher/os/python.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

int announce(const DetachedStart& start) {
  if (start.job_id.empty()) return start.status;
  const int status = print(start.job_id + "\n");
  if (status != exit_status::kSuccess || ::isatty(STDOUT_FILENO) != 0)
    print_to_stderr(fmt::format("the job runs on; hvdrun --attach {} follows it", start.job_id));
  return status;
}

/// Open MPI's mpirun writes to DIR/1, MPICH's to DIR, and jsrun to one file.
void keep_files_of_hand_over(const Settings& settings, const HandOver& hand_over,
                             const std::filesystem::path& directory) {
  keep_earlier_files(horovod_output_files(hand_over.environment, directory));
  if (settings.output.directory.empty()) return;
  const std::filesystem::path logs = directory / settings.output.directory;
  keep_earlier_logs(logs / "1");
  keep_earlier_logs(settings.output.directory);
  keep_earlier_files({logs});
}

int run(const std::vector<std::string>& arguments, Detachment& detachment) {
  CommandLine line = parse_command_line(arguments);
  if (line.values.on("--help")) return print(help_text());
  if (line.values.on("--version")) return print(fmt::format("{}\n", version()));
  if (line.values.on("--check-build")) {
    // The flag may have been abbreviated to -c, which to mpirun is the number of ranks.
    if (!line.command.empty()) print_to_stderr("warning: --check-build runs no command; the number of ranks is -np");
    return print(check_build_text());
  }

  const Environment inherited = read_environment();
  Settings settings = resolve_settings(std::move(line), inherited);
  const auto warn = [&](const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      if (settings.verbosity != Verbosity::errors) print_to_stderr("warning: " + warning);
    }
  };
  warn(settings.warnings);
  if (settings.looks_at_jobs()) return look_at_jobs(settings, inherited);
  if (settings.output.is_detached && settings.mode == Mode::run) {
    if (const std::optional<DetachedStart> start = detachment.fork()) return announce(*start);
  }
  HostList hosts = find_job_hosts(settings, inherited);
  warn(hosts.warnings);
  JobPlan plan = make_job_plan(settings, std::move(hosts), inherited);
  // Each agent decides this for its own host. Reports and other launchers get this machine's answer.
  if (!plan.setup.python.empty() && needs_python(settings.command, inherited, plan.directory)) {
    settings.command.insert(settings.command.begin(), plan.setup.python);
  }
  std::optional<HandOver> hand_over;
  if (settings.launcher == Launcher::mpirun) hand_over = mpirun_hand_over(settings, plan, inherited);
  if (settings.launcher == Launcher::jsrun) hand_over = jsrun_hand_over(settings, plan, inherited);
  if (hand_over && settings.verbosity != Verbosity::errors) print_to_stderr(hand_over_notice(settings));
  if (settings.mode == Mode::dry_run) return print(dry_run_report(settings, plan, hand_over));
  if (hand_over) {
    keep_files_of_hand_over(settings, *hand_over, plan.directory);
    return record_hand_over(settings, plan, inherited,
                            [&] { return run_hand_over(std::move(*hand_over), plan.directory); });
  }
  if (settings.mode == Mode::run && settings.mpi.shows_map) print_to_stderr(placement_table(plan));
  raise_descriptor_limit();
  return drive(settings, std::move(plan), inherited, detachment);
}

int run_and_report(const std::vector<std::string>& arguments) {
  Detachment detachment;
  try {
    return run(arguments, detachment);
  } catch (const StoppedBySignal& signal) {
    return exit_status::for_signal(signal.number);
  } catch (const UsageError& error) {
    print_to_stderr(with_descriptor_limit(error.what()));
    return exit_status::kUsage;
  } catch (const std::exception& error) {
    print_to_stderr(with_descriptor_limit(error.what()));
    return exit_status::kLaunchFailure;
  }
}

}  // namespace
}  // namespace hvdrun

int main(int argc, char** argv) {
  hvdrun::occupy_standard_descriptors();
  hvdrun::keep_spare_heap();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Under `stty tostop`, output in the background would stop the driver, and the agents would count it as lost.
  std::signal(SIGTTOU, SIG_IGN);
  // Without static destructors: a thread may still be stuck in a DNS lookup or in libssh.
  std::_Exit(hvdrun::run_and_report({argv + 1, argv + argc}));
}
