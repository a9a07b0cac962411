#include "worker_runtime/bench/report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace hvd::bench {

std::string table_heading(const std::string& collective, int ranks) {
  constexpr std::string_view kColumns = "#{:>11} {:>12} {:>9} {:>8} {:>11} {:>8} {:>8} {:>7}\n";
  return fmt::format("#\n# {}, {}\n", collective, common::counted(ranks, "rank")) +
         fmt::format(kColumns, "size", "count", "type", "op", "time", "algbw", "busbw", "#wrong") +
         fmt::format("#{:>11} {:>12} {:>30} {:>8} {:>8}\n", "(B)", "(elements)", "(us)", "(GB/s)", "(GB/s)");
}

std::string table_line(const Row& row) {
  return fmt::format("{:>12} {:>12} {:>9} {:>8} {:>11.1f} {:>8.2f} {:>8.2f} {:>7}\n", row.trial.bytes, row.count,
                     row.trial.type, row.trial.op, row.microseconds, row.algorithm_bandwidth, row.bus_bandwidth,
                     row.wrong);
}

std::string json_report(const std::vector<Row>& rows, int ranks, bool gpu, std::uint64_t wrong) {
  nlohmann::ordered_json results = nlohmann::ordered_json::array();
  for (const Row& row : rows) {
    results.push_back({{"collective", row.trial.collective},
                       {"size", row.trial.bytes},
                       {"count", row.count},
                       {"type", row.trial.type},
                       {"op", row.trial.op},
                       {"time_us", row.microseconds},
                       {"algbw", row.algorithm_bandwidth},
                       {"busbw", row.bus_bandwidth},
                       {"wrong", row.wrong}});
  }
  return nlohmann::ordered_json{{"format", 1}, {"ranks", ranks}, {"gpu", gpu}, {"wrong", wrong}, {"results", results}}
             .dump() +
         "\n";
}

}  // namespace hvd::bench
