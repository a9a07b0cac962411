#pragma once

#include <span>
#include <string>

#include "worker_runtime/tuning/trial.hpp"

namespace hvd::detail {

/// Horovod's CSV: a header, a row for each trial, and the best of them again.
std::string trial_log(std::span<const Trial> trials);

/// Replaces a plain file in one step, so that it is whole whenever the job ends. Returns errno, or 0.
int replace_file(const std::string& path, std::string_view text);

}  // namespace hvd::detail
