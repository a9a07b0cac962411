#pragma once

#include <memory>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

/// Whether a launcher or the program itself has set MPI up.
bool mpi_is_wanted();

/// Starts MPI unless the program has, and ends it again unless an exception is unwinding.
std::unique_ptr<Backend> open_mpi_backend();

}  // namespace hvd::detail
