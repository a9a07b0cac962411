#pragma once

#include <deque>
#include <functional>
#include <list>
#include <unordered_map>

#include "worker_runtime/negotiation/mismatch.hpp"

namespace hvd::detail {

/// Runs on rank 0. Collects requests until every rank has asked for an operation, or has joined, and then decides it.
class Coordinator {
 public:
  explicit Coordinator(int size) : size_(size), unnamed_asked_(size) {}

  /// Takes each rank's new requests. A name for which `is_cached` holds is evicted, so that the ranks that set its
  /// cache bit send their requests too.
  Response decide(std::vector<std::vector<Request>> requests, const std::function<bool(const std::string&)>& is_cached);

 private:
  void collect(int rank, Request request, Response& response);
  bool is_complete(const RequestsByRank& requests) const;
  Decision decide_one(const RequestsByRank& requests) const;

  int size_;
  std::list<RequestsByRank> named_;  ///< Oldest first.
  std::unordered_map<std::string, RequestsByRank*> by_name_;
  std::deque<RequestsByRank> unnamed_;
  std::vector<std::size_t> unnamed_asked_;  ///< By rank, how many of `unnamed_` it is in.
  std::vector<int> joined_;                 ///< In the order of joining.
};

}  // namespace hvd::detail
