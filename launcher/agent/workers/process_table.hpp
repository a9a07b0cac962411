// What /proc says about processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

struct Process {
  pid_t pid = 0;
  std::string name;
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  char state = '?';
  bool is_dying = false;  ///< It has exited or begun to, or is dumping core.
  double cpu_seconds = 0;
  std::uint64_t resident_bytes = 0;
  std::uint64_t handled_signals = 0;  ///< Caught, or blocked for sigwait. Bit 0 is signal 1.

  std::uint64_t ignored_signals = 0;
  bool is_only_forked = false;  ///< It has forked, but not called exec.

  bool is_stopped() const { return state == 'T' || state == 't'; }
};

/// From the text of /proc/PID/stat.
std::optional<Process> parse_process(std::string_view stat);
std::optional<Process> read_process(pid_t pid);
/// What it has read and written so far, sockets included; 0 if that cannot be seen.
std::uint64_t read_io_bytes(pid_t pid);
/// Whether it has a handler for the signal, which can be a real-time one.
bool catches_signal(pid_t pid, int signal);

/// Whether its main thread waits for a lock, a condition or another thread.
bool waits_on_futex(pid_t pid);

/// Unless it is empty, a child of init that has this text in its environment counts as this process's child.
std::string& orphan_mark();

/// Unless it is 0, the processes of this session do not count as descendants. It is the standby's.
pid_t& spared_session();

/// This process's descendants at one moment, parents before their children.
std::vector<Process> read_descendants();
/// `root` and its descendants, without reading all of /proc, and so without orphans. Parents come before their
/// children.
std::vector<Process> read_tree(pid_t root);
/// The `descendants` that are in the session, or descend from a process that is.
std::vector<Process> session_tree(const std::vector<Process>& descendants, pid_t session);

}  // namespace hvdrun
