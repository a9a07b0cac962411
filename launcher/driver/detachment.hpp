// --detach. hvdrun forks; the child runs the job in a session of its own, and the parent waits until the ranks run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// What the parent finds out.
struct DetachedStart {
  std::string job_id;  ///< Empty if the job has ended before all its ranks ran.
  int status = 0;      ///< In that case, the job's.
};

class Detachment : NonMovable {
 public:
  /// Forks, so no thread may exist yet. The child gets nothing, at once. Until release(), it keeps stderr, and the
  /// parent passes stop signals on to it. Throws std::system_error.
  std::optional<DetachedStart> fork();

  /// In the child: lets go of the caller's files, and lets the parent return. A second call does nothing.
  void release(const std::string& job_id);

 private:
  UniqueFd to_parent_;
  std::vector<UniqueFd> inherited_;  ///< Flags can name these, as in --hostfile <(...).
};

}  // namespace hvdrun
