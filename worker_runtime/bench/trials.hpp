#pragma once

#include <cstdint>
#include <hvd/hvd.hpp>
#include <string>

#include "worker_runtime/bench/options.hpp"

namespace hvd::bench {

struct Trial {
  std::string collective;
  std::string type;
  std::string op;  ///< "none" unless the collective reduces.
  std::size_t bytes = 0;
};

/// One row of nccl-tests' table.
struct Row {
  Trial trial;  ///< With the bytes that were really used.
  std::size_t count = 0;
  double microseconds = 0;         ///< The mean over calls and ranks.
  double algorithm_bandwidth = 0;  ///< In GB/s, where G is 1e9.
  double bus_bandwidth = 0;
  std::uint64_t wrong = 0;  ///< Values, over all calls and ranks.
};

/// Every rank calls it, and gets the same row.
Row run_trial(Session& session, Trial trial, const BenchOptions& options);

}  // namespace hvd::bench
