#include "worker_runtime/negotiation/mismatch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

std::string describe_hosts(const std::vector<const RankValue*>& side) {
  std::set<std::string> hosts;
  for (const RankValue* entry : side) hosts.insert(entry->host);
  const std::string& first = side.front()->host;
  return hosts.size() == 1 ? first : fmt::format("{} and {}", first, common::counted(hosts.size() - 1, "other host"));
}

std::string sides_of(const RequestsByRank& requests, const std::function<std::string(const Signature&)>& value_of,
                     bool with_hosts = false) {
  std::vector<RankValue> values;
  for (const auto& [rank, request] : requests)
    values.push_back({rank, value_of(request.signature), with_hosts ? request.host : ""});
  return describe_sides(values);
}

/// "5" for one dimension, and "5x3x2" for more. Only "_x3x2" where the rows may differ.
std::string describe_shape(const TensorShape& shape, Kind kind) {
  const bool rows_may_differ = kind == Kind::allgather || transfer_kind(kind) == Kind::alltoall;
  std::string text = rows_may_differ ? "_" : std::to_string(shape.rows);
  for (const std::uint64_t extent : shape.row_shape) text += fmt::format("x{}", extent);
  return text;
}

std::string differences(const RequestsByRank& requests) {
  std::vector<std::string> found;
  const auto compare = [&](const std::string& what, const auto& value_of) {
    const std::string sides = sides_of(requests, [&](const Signature& s) { return fmt::format("{}", value_of(s)); });
    if (!sides.empty()) found.push_back(fmt::format("{} ({})", what, sides));
  };
  compare("the operation", [](const Signature& s) { return name_of(s.kind); });
  if (found.empty()) compare("the number of tensors", [](const Signature& s) { return s.tensors.size(); });
  if (!found.empty()) return found.front();

  const Signature& first = requests.begin()->second.signature;
  for (std::size_t i = 0; i < first.tensors.size() && found.empty(); ++i) {
    const std::string which = first.tensors.size() > 1 ? fmt::format(" of tensor {}", i) : "";
    compare("the type" + which, [i](const Signature& s) { return name_of(s.tensors[i].type); });
    compare("the size" + which, [i](const Signature& s) { return describe_shape(s.tensors[i], s.kind); });
  }
  const auto memory_of = [](const Signature& s) { return s.on_gpu ? "GPU" : "CPU"; };
  const std::string memories = sides_of(requests, memory_of, true);
  if (!memories.empty()) found.push_back(fmt::format("the memory ({})", memories));
  constexpr std::array<std::string_view, 3> kCompressions = {"none", "fp16", "bf16"};
  compare("the op", [](const Signature& s) { return name_of(s.op); });
  compare("the prescale", [](const Signature& s) { return s.prescale; });
  compare("the postscale", [](const Signature& s) { return s.postscale; });
  compare("the compression",
          [&](const Signature& s) { return kCompressions.at(static_cast<std::size_t>(s.compression)); });
  compare("the root", [](const Signature& s) { return s.root; });
  compare("the set", [](const Signature& s) { return "{" + common::number_ranges(s.ranks) + "}"; });
  if (found.empty()) compare("which of several equal sets", [](const Signature& s) { return s.tag; });
  return common::join(found, " and ");
}

}  // namespace

std::string describe_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + common::number_ranges(ranks);
}

std::string describe_sides(const std::vector<RankValue>& values) {
  constexpr std::size_t kMaxSides = 8;
  std::vector<std::string> order;
  std::map<std::string, std::vector<const RankValue*>> sides;
  for (const RankValue& entry : values) {
    if (!sides.contains(entry.value)) order.push_back(entry.value);
    sides[entry.value].push_back(&entry);
  }
  if (order.size() == 1) return "";
  const std::size_t hidden = order.size() - std::min(order.size(), kMaxSides);
  order.resize(order.size() - hidden);
  for (std::string& text : order) {
    const std::vector<const RankValue*>& side = sides[text];
    std::vector<int> ranks(side.size());
    std::transform(side.begin(), side.end(), ranks.begin(), std::mem_fn(&RankValue::rank));
    text += " on " + describe_ranks(ranks) + (side.front()->host.empty() ? "" : " of " + describe_hosts(side));
  }
  return common::join(order, "; ") + (hidden > 0 ? fmt::format("; and {} more", hidden) : "");
}

std::string find_mismatch(const RequestsByRank& requests) {
  const Request& first = requests.begin()->second;
  bool all_agree = true;
  std::vector<int> invalid;
  for (const auto& [rank, request] : requests) {
    all_agree = all_agree && first.signature.matches(request.signature);
    if (!request.call_error.empty() && (invalid.empty() || request.call_error == requests.at(invalid[0]).call_error))
      invalid.push_back(rank);
  }
  if (all_agree && invalid.empty()) return "";
  const std::string what = describe(first);
  // A NaN scale is unequal to itself, but spelt the same; it is an invalid call.
  const std::string different = all_agree ? "" : differences(requests);
  if (!different.empty() || invalid.empty()) return fmt::format("{}: the ranks differ in {}", what, different);
  return fmt::format("{} on {}: {}", what, describe_ranks(invalid), requests.at(invalid[0]).call_error);
}

}  // namespace hvd::detail
