#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace hvd::bench {

struct BenchOptions {
  std::vector<std::string> collectives;
  std::vector<std::string> types;
  std::vector<std::string> ops;
  std::vector<std::size_t> sizes;  ///< Bytes of the whole array.
  int iterations = 0;
  int warmup = 0;
  bool json = false;
  bool gpu = false;
  std::string help;  ///< Set if that is all that was asked for.
};

/// Throws std::exception for a bad argument.
BenchOptions parse_bench_options(int argc, char** argv);

}  // namespace hvd::bench
