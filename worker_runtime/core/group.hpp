#pragma once

#include <memory>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

struct Group {
  std::unique_ptr<Backend> backend;  ///< None for a job of one.
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int cross_rank = 0;
  int cross_size = 1;
};

}  // namespace hvd::detail
