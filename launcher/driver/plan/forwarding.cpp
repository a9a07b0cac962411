#include "launcher/driver/plan/forwarding.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace hvdrun {
namespace {

bool matches_any(const std::vector<std::string>& globs, const std::string& name) {
  return std::any_of(globs.begin(), globs.end(),
                     [&](const std::string& glob) { return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

/// These describe the driver's machine or login. Each worker gets its own host's.
const std::vector<std::string>& host_bound_names() {
  static const std::vector<std::string> globs = {"*_VISIBLE_DEVICES*",
                                                 "GPU_DEVICE_ORDINAL",
                                                 "SSH_*",
                                                 "HOSTNAME",
                                                 "HOST",
                                                 "DISPLAY",
                                                 "WAYLAND_DISPLAY",
                                                 "XAUTHORITY",
                                                 "KRB5CCNAME",
                                                 "OLDPWD",
                                                 "BASH_FUNC_*",
                                                 "XDG_RUNTIME_DIR",
                                                 "XDG_SESSION_*",
                                                 "DBUS_SESSION_*",
                                                 "SLURMD_*",
                                                 "SLURM_*_ON_NODE",
                                                 "SLURM_JOB_GPUS",
                                                 "SLURM_TOPOLOGY_*",
                                                 "_",
                                                 "_HOROVOD_SECRET_KEY"};
  return globs;
}

}  // namespace

void choose_variables(const Settings& settings, const Environment& inherited, wire::JobSetup& setup) {
  for (const auto& [name, value] : inherited) {
    if (matches_any(settings.excluded_globs, name)) {
      setup.excluded.push_back(name);
    } else if (!matches_any(host_bound_names(), name)) {
      setup.forwarded.emplace(name, value);
    }
  }
  for (const std::string& name : settings.forced_names) setup.assigned[name] = inherited.at(name);
  overlay(setup.assigned, settings.assigned);
}

}  // namespace hvdrun
