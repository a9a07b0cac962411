#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"
#include "launcher/base/process_limits.hpp"

namespace hvdrun {

struct SpawnRequest {
  /// The first word is looked up as a shell would, on the PATH of `environment` and from `directory`.
  std::vector<std::string> command;
  Environment environment;
  std::string directory;  ///< Empty for the current one.
  int input = -1;         ///< Each of the three is the null device when -1.
  int output = -1;
  int errors = -1;
  int parent_death_signal = 0;  ///< Sent when the spawning thread ends, which must so outlive the child.
  std::vector<int> cpus;        ///< Empty for no binding.
  /// Where Yama lets only ancestors trace a process, a debugger that its parent starts may too.
  bool traceable_by_siblings = false;
  /// Lets a thread with few descriptors start the child, so that the time does not grow with this process's.
  bool is_one_of_many = false;
  std::optional<ProcessLimits> limits;  ///< In place of this process's.
};

/// Starts a program in a session of its own, so without a terminal to prompt on, with default signal handling
/// and no descriptor beyond the three. The caller reaps it. Throws std::system_error.
pid_t spawn(const SpawnRequest& request);

/// The file that `name` runs. Throws std::system_error: ENOENT if there is none, EACCES if it cannot be executed.
std::string find_program(const std::string& name, const Environment& environment, const std::string& directory);

bool is_on_path(const std::string& name, const Environment& environment);

/// Lifts this process's descriptor limit as far as it may. Children get the former limit back.
void raise_descriptor_limit();

}  // namespace hvdrun
