#include "worker_runtime/negotiation/coordinator.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace hvd::detail {

Response Coordinator::decide(std::vector<std::vector<Request>> requests,
                             const std::function<bool(const std::string&)>& is_cached) {
  Response response;
  for (int rank = 0; rank < size_; ++rank) {
    for (Request& request : requests[rank]) {
      if (!by_name_.contains(request.name) && is_cached(request.name)) response.evictions.push_back(request.name);
      collect(rank, std::move(request), response);
    }
  }
  for (; !unnamed_.empty() && is_complete(unnamed_.front()); unnamed_.pop_front()) {
    response.decisions.push_back(decide_one(unnamed_.front()));
    for (const auto& entry : unnamed_.front()) --unnamed_asked_[entry.first];
  }
  named_.remove_if([&](const RequestsByRank& asked) {
    if (!is_complete(asked)) return false;
    response.decisions.push_back(decide_one(asked));
    by_name_.erase(response.decisions.back().name);
    return true;
  });
  response.cache_suspended = !joined_.empty();
  if (std::ssize(joined_) == size_) {
    response.decisions.push_back({.signature = {.kind = Kind::join}, .last_to_join = joined_.back()});
    joined_.clear();
  }
  return response;
}

void Coordinator::collect(int rank, Request request, Response& response) {
  if (request.signature.kind == Kind::leave) {
    response.leaving_ranks.push_back(rank);
  } else if (request.signature.kind == Kind::join) {
    joined_.push_back(rank);
  } else if (request.name.empty()) {
    if (unnamed_asked_[rank] == unnamed_.size()) unnamed_.emplace_back();
    unnamed_[unnamed_asked_[rank]].emplace(rank, std::move(request));
    ++unnamed_asked_[rank];
  } else {
    RequestsByRank*& asked = by_name_[request.name];
    if (asked == nullptr) asked = &named_.emplace_back();
    asked->emplace(rank, std::move(request));
  }
}

bool Coordinator::is_complete(const RequestsByRank& requests) const {
  const auto is_absent = [&](int rank) { return !requests.contains(rank); };
  return std::ssize(requests) + std::count_if(joined_.begin(), joined_.end(), is_absent) == size_;
}

Decision Coordinator::decide_one(const RequestsByRank& requests) const {
  const Request& first = requests.begin()->second;
  Decision decision{.name = first.name, .signature = first.signature, .error = find_mismatch(requests)};
  if (!decision.error.empty()) return decision;
  const Kind kind = first.signature.kind;
  if (std::ssize(requests) < size_ && kind != Kind::allreduce && kind != Kind::barrier) {
    std::vector<int> absent = joined_;
    std::erase_if(absent, [&](int rank) { return requests.contains(rank); });
    std::sort(absent.begin(), absent.end());
    decision.error = fmt::format("{} needs every rank, but {} called join()", describe(first), describe_ranks(absent));
  } else if (kind == Kind::allgather) {
    for (const auto& entry : requests) decision.rows.push_back(entry.second.signature.tensors[0].rows);
  }
  return decision;
}

}  // namespace hvd::detail
