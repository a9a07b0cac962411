// What the variables say about the launcher that has started this process.
#pragma once

#include <string>

#include "common/environment.hpp"

namespace hvd::detail {

/// As the user listed it, if hvdrun has said.
std::string own_host(const common::Environment& variables);
/// -1 outside a job of hvdrun's.
int worker_number(const common::Environment& variables);
/// Not when another launcher runs inside an hvdrun job, and its ranks only inherit the agent's socket.
bool started_by_agent(const common::Environment& variables);
/// Throws UsageError.
int gpu_index(const common::Environment& variables, int local_rank);
/// Throws UsageError if they tell of several ranks: a job of one would train, and silently give wrong results.
void refuse_unknown_launcher(const common::Environment& variables);

}  // namespace hvd::detail
