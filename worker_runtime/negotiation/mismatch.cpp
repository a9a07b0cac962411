#include "worker_runtime/negotiation/mismatch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

using Aspect = std::function<std::string(const Request&)>;

std::string hosts_of(const RequestsByRank& requests, const std::vector<int>& ranks) {
  std::set<std::string> hosts;
  for (const int rank : ranks) hosts.insert(requests.at(rank).host);
  const std::string& first = requests.at(ranks.front()).host;
  return hosts.size() == 1 ? first : fmt::format("{} and {}", first, common::counted(hosts.size() - 1, "other host"));
}

/// "5 on ranks 0,2; 7 on rank 1", or nothing if all agree.
std::string sides_of(const RequestsByRank& requests, const Aspect& aspect, bool with_hosts = false) {
  constexpr std::size_t kSidesShown = 8;
  std::vector<std::string> values;
  std::map<std::string, std::vector<int>> ranks;
  for (const auto& [rank, request] : requests) {
    const std::string value = aspect(request);
    if (ranks[value].empty()) values.push_back(value);
    ranks[value].push_back(rank);
  }
  if (values.size() == 1) return "";
  const std::size_t hidden = values.size() - std::min(values.size(), kSidesShown);
  values.resize(values.size() - hidden);
  for (std::string& value : values) {
    const std::vector<int>& side = ranks[value];
    value += " on " + describe_ranks(side) + (with_hosts ? " of " + hosts_of(requests, side) : "");
  }
  return common::join(values, "; ") + (hidden > 0 ? fmt::format("; and {} more", hidden) : "");
}

bool agree(const Signature& first, Signature other) {
  if (other.kind == Kind::allgather && first.kind == Kind::allgather) other.tensors[0].count = first.tensors[0].count;
  return first == other;
}

std::string differences(const RequestsByRank& requests) {
  std::vector<std::string> found;
  const auto compare = [&](const std::string& what, const auto& value_of) {
    const std::string sides =
        sides_of(requests, [&](const Request& r) { return fmt::format("{}", value_of(r.signature)); });
    if (!sides.empty()) found.push_back(fmt::format("{} ({})", what, sides));
  };
  compare("the operation", [](const Signature& s) { return name_of(s.kind); });
  if (found.empty()) compare("the number of tensors", [](const Signature& s) { return s.tensors.size(); });
  if (!found.empty()) return found.front();

  const Signature& first = requests.begin()->second.signature;
  for (std::size_t i = 0; i < first.tensors.size() && found.empty(); ++i) {
    const std::string which = first.tensors.size() > 1 ? fmt::format(" of tensor {}", i) : "";
    compare("the type" + which, [i](const Signature& s) { return name_of(s.tensors[i].type); });
    if (first.kind != Kind::allgather)
      compare("the size" + which, [i](const Signature& s) { return s.tensors[i].count; });
  }
  const std::string memories = sides_of(
      requests, [](const Request& r) { return r.signature.on_gpu ? "GPU" : "CPU"; }, true);
  if (!memories.empty()) found.push_back(fmt::format("the memory ({})", memories));
  constexpr std::array<std::string_view, 3> kCompressions = {"none", "fp16", "bf16"};
  compare("the op", [](const Signature& s) { return name_of(s.op); });
  compare("the prescale", [](const Signature& s) { return s.prescale; });
  compare("the postscale", [](const Signature& s) { return s.postscale; });
  compare("the compression",
          [&](const Signature& s) { return kCompressions.at(static_cast<std::size_t>(s.compression)); });
  compare("the root", [](const Signature& s) { return s.root; });
  compare("the set", [](const Signature& s) { return "{" + common::number_ranges(s.ranks) + "}"; });
  return common::join(found, " and ");
}

}  // namespace

std::string describe_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + common::number_ranges(ranks);
}

std::string find_mismatch(const RequestsByRank& requests) {
  const Request& first = requests.begin()->second;
  bool all_agree = true;
  std::vector<int> faulty;
  for (const auto& [rank, request] : requests) {
    all_agree = all_agree && agree(first.signature, request.signature);
    if (!request.fault.empty() && (faulty.empty() || request.fault == requests.at(faulty[0]).fault))
      faulty.push_back(rank);
  }
  if (all_agree && faulty.empty()) return "";
  const std::string what = describe_operation(first.name, first.signature.kind);
  // A NaN scale is unequal to itself, but spelt the same; it is a fault.
  const std::string different = all_agree ? "" : differences(requests);
  if (!different.empty() || faulty.empty()) return fmt::format("{}: the ranks differ in {}", what, different);
  return fmt::format("{} on {}: {}", what, describe_ranks(faulty), requests.at(faulty[0]).fault);
}

}  // namespace hvd::detail
