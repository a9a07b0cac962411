// The descendants of this process. For a subreaper that is all that its children ever started, detached or not,
// and nothing else.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>

#include "launcher/agent/process_table.hpp"

namespace hvdrun {

void become_subreaper();

/// Zombies count until they are reaped.
bool has_children();

bool has_descendants_in(const std::set<pid_t>& sessions);

/// Within `sessions`, each process group gets the signal as a whole, which a member that is forking cannot escape.
void signal_descendants(int signal, const std::set<pid_t>& sessions = {});

/// Only the process groups of those that are in these sessions.
void signal_sessions(int signal, const std::set<pid_t>& sessions);

/// For Ctrl-C. A rank gets SIGINT, as from a terminal, unless its main process has prepared for SIGTERM: Python turns
/// SIGINT into an exception whether or not the program expects one. Everything else gets SIGTERM, a wrapper script that
/// traps it included. `main_processes` are by session; returns those that got SIGINT.
std::map<pid_t, pid_t> interrupt_descendants(const std::set<pid_t>& sessions, std::map<pid_t, pid_t> main_processes);

/// In the family of `leader`, to the outermost processes that handle the signal; to the leader if none does.
void signal_handlers_among(const std::vector<Process>& descendants, pid_t leader, int signal);

/// Blocks, killing and reaping, until no descendant is left or some prove unkillable.
void kill_descendants();

}  // namespace hvdrun
