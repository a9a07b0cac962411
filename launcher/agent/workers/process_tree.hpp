// The descendants of this process. For a subreaper that is all that its children ever started, detached or not,
// and nothing else.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

#include "launcher/agent/workers/process_table.hpp"

namespace hvdrun {

/// Orphans stay this process's descendants. Where the system cannot see to that, as in gVisor before 2023, they are
/// known by `job_directory` in their environment.
void become_subreaper(const std::string& job_directory);

/// Zombies count until they are reaped.
bool has_children();

bool has_descendants_in(const std::set<pid_t>& sessions);

/// Within `sessions`, each process group gets the signal as a whole, which a member that is forking cannot escape.
void signal_descendants(int signal, const std::set<pid_t>& sessions = {});

/// Signals the process groups of the descendants that are in these sessions.
void signal_sessions(int signal, const std::set<pid_t>& sessions);

/// Whether it catches the signal, or blocks it to wait for it.
bool handles(const Process& process, int signal);

/// Also sends SIGCONT, for stopped processes. A negative target is a process group.
void signal_each(const std::set<pid_t>& targets, int signal);

/// In the session tree of `leader`, to the outermost processes that handle the signal; to the leader if none does.
void signal_handlers_among(const std::vector<Process>& descendants, pid_t leader, int signal);

/// Blocks, killing and reaping, until no descendant is left or some prove unkillable.
void kill_descendants();

}  // namespace hvdrun
