#pragma once

#include <functional>
#include <span>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Calls `work`, and waits for it, on a thread that has copies of these descriptors and no others but the standard
/// ones. The thread lasts as long as the process. Before Linux 5.9 it shares the process's descriptors. Throws what
/// `work` throws, or std::system_error.
void run_with_descriptors(std::span<const int> descriptors, const std::function<void(std::span<const UniqueFd>)>& work);

}  // namespace hvdrun
