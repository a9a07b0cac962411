#pragma once

#include <map>
#include <set>
#include <vector>

#include "launcher/agent/workers/process_table.hpp"

namespace hvdrun {

/// Gives Ctrl-C to each rank as the signal on which it saves its work.
///
/// A rank gets SIGINT, as from a terminal, unless its program has prepared for SIGTERM: Python turns SIGINT into an
/// exception whether or not the program expects one. Everything else gets SIGTERM, a wrapper script that traps it
/// included. Any other wrapper, such as timeout or a Python script, would pass its signal on or kill the program, so it
/// gets SIGTERM only once the program has exited.
class CtrlC {
 public:
  /// Signals all of this process's descendants. `main_processes` are by the ranks' sessions.
  CtrlC(const std::set<pid_t>& sessions, const std::map<pid_t, pid_t>& main_processes);

  /// Sends SIGTERM to what is left of the ranks whose programs have exited. Returns whether some still run.
  bool terminate_leftovers();

 private:
  struct Rank {
    pid_t main = 0;
    std::set<pid_t> wrappers;  ///< They have had no signal.
  };

  std::map<pid_t, Rank> interrupted_;  ///< By session.
};

}  // namespace hvdrun
