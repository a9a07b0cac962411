#pragma once

#include <string>
#include <vector>

#include "worker_runtime/bench/trials.hpp"

namespace hvd::bench {

std::string table_heading(const std::string& collective, int ranks);
std::string table_line(const Row& row);
std::string json_report(const std::vector<Row>& rows, int ranks, bool gpu, std::uint64_t wrong);

}  // namespace hvd::bench
