#include <fmt/core.h>

#include <cstdio>

#include "worker_runtime/bench/report.hpp"

namespace hvd::bench {
namespace {

constexpr int kFailed = 1;
constexpr int kBadArguments = 2;

std::vector<Trial> trials_of(const std::string& collective, const BenchOptions& options) {
  if (collective == "barrier") return {{collective, options.types.front(), "none", 0}};
  const bool reduces = collective == "allreduce" || collective == "reducescatter" || collective == "reduce";
  std::vector<Trial> trials;
  for (const std::string& type : options.types) {
    for (const std::string& op : reduces ? options.ops : std::vector<std::string>{"none"}) {
      for (const std::size_t bytes : options.sizes) trials.push_back({collective, type, op, bytes});
    }
  }
  return trials;
}

int run(const BenchOptions& options) {
  Session session;
  Communicator& world = session.world();
  const auto print = [&](bool wanted, const std::string& text) {
    if (!wanted || world.rank() != 0) return;
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
  };
  if (options.gpu) session.gpu();
  std::vector<Row> rows;
  std::uint64_t wrong = 0;
  for (const std::string& collective : options.collectives) {
    print(!options.json, table_heading(collective + (options.gpu ? " on GPUs" : ""), world.size()));
    for (const Trial& trial : trials_of(collective, options)) {
      wrong += rows.emplace_back(run_trial(session, trial, options)).wrong;
      print(!options.json, table_line(rows.back()));
    }
  }
  print(true, options.json ? json_report(rows, world.size(), options.gpu, wrong)
                           : fmt::format("#\n# wrong values: {} {}\n", wrong, wrong == 0 ? "OK" : "FAILED"));
  if (wrong == 0) return 0;
  std::fputs("hvd-bench: collectives gave wrong values\n", stderr);
  return kFailed;
}

}  // namespace
}  // namespace hvd::bench

int main(int argc, char** argv) {
  int status_of_error = hvd::bench::kBadArguments;
  try {
    const hvd::bench::BenchOptions options = hvd::bench::parse_bench_options(argc, argv);
    if (!options.help.empty()) return std::fputs(options.help.c_str(), stdout) < 0 ? hvd::bench::kFailed : 0;
    status_of_error = hvd::bench::kFailed;
    return hvd::bench::run(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hvd-bench: %s\n", error.what());
    return status_of_error;
  }
}
