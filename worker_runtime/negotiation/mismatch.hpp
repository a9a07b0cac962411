#pragma once

#include <map>
#include <string>

#include "worker_runtime/negotiation/requests.hpp"

namespace hvd::detail {

using RequestsByRank = std::map<int, Request>;

/// Why these calls cannot be carried out together, with each side's values; empty if they can.
std::string find_mismatch(const RequestsByRank& requests);

/// "rank 1", "ranks 0,2-3".
std::string describe_ranks(const std::vector<int>& ranks);

}  // namespace hvd::detail
