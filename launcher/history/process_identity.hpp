#pragma once

#include <optional>
#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Tells a process from every other, also from a later one with its pid, and from those of other machines.
struct ProcessIdentity {
  std::string space;  ///< The boot and the process namespace.
  int pid = 0;
  std::string start;  ///< In clock ticks since the boot.

  /// Nothing if there is no such process here, or only its zombie.
  static std::optional<ProcessIdentity> of(int pid);

  /// Whether its pid means anything to this process.
  bool is_here() const;
  /// False unless it is here.
  bool is_alive() const { return of(pid) == *this; }

  bool operator==(const ProcessIdentity&) const = default;
};

/// Nothing if the process has gone.
std::optional<int> parent_of(int pid);
/// By Ctrl-Z or SIGSTOP.
bool is_suspended(int pid);

}  // namespace hvdrun
