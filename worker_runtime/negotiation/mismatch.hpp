#pragma once

#include <map>
#include <string>

#include "worker_runtime/negotiation/requests.hpp"

namespace hvd::detail {

using RequestsByRank = std::map<int, Request>;

/// Why these calls cannot be carried out together, with each side's values; empty if they can.
std::string find_mismatch(const RequestsByRank& requests);

struct RankValue {
  int rank = 0;
  std::string value;
  std::string host;  ///< Empty to leave it out.
};

/// "5 on ranks 0,2; 7 on rank 1", or nothing if all ranks have one value.
std::string describe_sides(const std::vector<RankValue>& values);

/// "rank 1", "ranks 0,2-3".
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace hvd::detail
