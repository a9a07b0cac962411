#pragma once

#include <memory>
#include <string>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

std::unique_ptr<Backend> open_gloo(const BackendSettings& settings, Interruption& interruption);

}  // namespace hvd::detail
