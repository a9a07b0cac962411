#include "launcher/cli/starter_settings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/os/spawn.hpp"

namespace hvdrun {
namespace {

std::vector<std::string> flags_that_need_agents(const OptionValues& values, Starter starter) {
  std::vector<std::string_view> flags = {
      "--min-np",       "--max-np",       "--host-discovery-script", "--max-restarts",
      "--gpus",         "--stdin",        "--output-ranks",          "--events",
      "--profile",      "--timeout",      "--first-iter-timeout",    "--job-timeout",
      "--host-timeout", "--grace-period", "--start-timeout",         "--host-key-policy",
      "--agent-path"};
  if (starter == Starter::jsrun)
    flags.insert(flags.end(),
                 {"--bind-to", "--rsh", "--ssh-port", "--ssh-identity-file", "--prefix-output-with-timestamp"});
  std::erase_if(flags, [&](std::string_view flag) { return !values.given(flag); });
  return {flags.begin(), flags.end()};
}

}  // namespace

void choose_starter(const OptionValues& values, const Environment& inherited, Settings& settings) {
  const bool uses_mpi = settings.controller == wire::Controller::mpi;
  const bool has_jsrun = lookup(inherited, "LSB_JOBID") && is_on_path("jsrun", inherited);
  if (values.on("--jsrun") || (has_jsrun && uses_mpi && !values.on("--mpi") && !settings.recovery.can_recover())) {
    settings.starter = Starter::jsrun;
  } else if (!settings.mpi.first_unknown.empty() && uses_mpi) {
    settings.starter = Starter::mpirun;
  } else if (!settings.mpi.first_unknown.empty()) {
    settings.warnings.push_back(
        fmt::format("{} is for mpirun, and has no effect under --gloo", settings.mpi.first_unknown));
  }
  if (settings.starter != Starter::hvdrun) {
    settings.supervision_flags = flags_that_need_agents(values, settings.starter);
  } else if (settings.mpi.binding && !values.given("--bind-to")) {
    settings.binding = *settings.mpi.binding;
  }
}

}  // namespace hvdrun
