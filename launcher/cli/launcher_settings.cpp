#include "launcher/cli/launcher_settings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {
namespace {

std::vector<std::string> flags_that_need_agents(const OptionValues& values, Launcher launcher) {
  std::vector<std::string_view> flags = {
      "--min-np",       "--max-np",        "--host-discovery-script", "--max-restarts",
      "--gpus",         "--stdin",         "--output-ranks",          "--events",
      "--profile",      "--timeout",       "--first-iter-timeout",    "--host-timeout",
      "--grace-period", "--start-timeout", "--host-key-policy",       "--agent-path"};
  if (launcher == Launcher::jsrun)
    flags.insert(flags.end(), {"--job-timeout", "--bind-to", "--rsh", "--ssh-port", "--ssh-identity-file",
                               "--prefix-output-with-timestamp"});
  std::erase_if(flags, [&](std::string_view flag) { return !values.given(flag); });
  return {flags.begin(), flags.end()};
}

/// The last command if none is installed. Empty for plain ssh, which is how hvdrun logs in anyway.
std::vector<std::string> first_installed(const std::vector<std::string>& commands, const Environment& inherited) {
  std::vector<std::string_view> words;
  for (const std::string& command : commands) {
    if (command == "ssh") return {};
    words = split_words(command);
    if (!words.empty() && is_on_path(std::string(words.front()), inherited)) break;
  }
  return {words.begin(), words.end()};
}

void apply_login_parameters(const OptionValues& values, const Environment& inherited, Settings& settings) {
  const MpiArguments& mpi = settings.mpi;
  LoginOptions& login = settings.login;
  if (!mpi.login_commands.empty() && !values.given("--rsh")) login.rsh = first_installed(mpi.login_commands, inherited);
  login.ssh_arguments = mpi.login_arguments;
  if (const auto exported = lookup(inherited, "OMPI_MCA_plm_rsh_args"); exported && login.ssh_arguments.empty()) {
    for (const std::string_view word : split_words(*exported)) login.ssh_arguments.emplace_back(word);
  }
  // Naming a login command is what keeps hvdrun from srun.
  if (mpi.avoids_srun && login.rsh.empty() && lookup(inherited, "SLURM_JOB_ID")) login.rsh = {"ssh"};
}

void apply_synonyms(OptionValues& values, Settings& settings) {
  for (const auto& [flag, value] : settings.mpi.flags) {
    if (!values.given(flag)) values.set(option_named(flag), value);
  }
  if (values.on("--verbose")) settings.verbosity = Verbosity::verbose;
  if (settings.mpi.binding && !values.given("--bind-to")) settings.binding = *settings.mpi.binding;
}

}  // namespace

void choose_launcher(OptionValues& values, const Environment& inherited, Settings& settings) {
  apply_login_parameters(values, inherited, settings);
  const bool starts_ranks = settings.mode == Mode::run || settings.mode == Mode::dry_run;
  if (!starts_ranks) return apply_synonyms(values, settings);
  const bool uses_mpi = settings.controller != wire::Controller::gloo;
  const bool has_jsrun = lookup(inherited, "LSB_JOBID") && is_on_path("jsrun", inherited);
  if (values.on("--jsrun") || (has_jsrun && uses_mpi && !values.on("--mpi") && !settings.recovery.can_recover())) {
    settings.launcher = Launcher::jsrun;
  } else if (!settings.mpi.first_unknown.empty() && uses_mpi) {
    settings.launcher = Launcher::mpirun;
  } else if (!settings.mpi.first_unknown.empty()) {
    settings.warnings.push_back(
        fmt::format("{} is for mpirun, and has no effect under --gloo", settings.mpi.first_unknown));
  }
  if (settings.launcher == Launcher::hvdrun) return apply_synonyms(values, settings);
  for (const std::string_view flag : {"--checkpoint-dir", "--detach", "--metrics-file"}) {
    if (!values.given(flag)) continue;
    throw UsageError(fmt::format("{} needs hvdrun to start the ranks, but {} would", flag,
                                 settings.launcher == Launcher::jsrun ? "jsrun" : "mpirun"));
  }
  settings.supervision_flags = flags_that_need_agents(values, settings.launcher);
}

}  // namespace hvdrun
