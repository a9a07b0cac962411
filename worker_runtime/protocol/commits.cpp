#include "worker_runtime/protocol/commits.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

namespace hvd::protocol {
namespace {

CommitChoice collect(std::span<const std::vector<HeldCommit>> by_holder, Stamp stamp) {
  CommitChoice choice;
  std::map<int, std::pair<Part, int>> parts;
  for (int holder = 0; holder < std::ssize(by_holder); ++holder) {
    for (const HeldCommit& held : by_holder[holder]) {
      if (held.stamp != stamp) continue;
      if (parts.empty()) choice.commit = {stamp, held.ranks, held.work_seconds};
      for (const Part& part : held.parts) {
        if (part.rank >= kSharedPart && part.rank < choice.commit.ranks) parts.try_emplace(part.rank, part, holder);
      }
    }
  }
  for (const auto& [rank, found] : parts) {
    choice.commit.parts.push_back(found.first);
    choice.holders.push_back(found.second);
  }
  return choice;
}

}  // namespace

std::optional<std::size_t> HeldCommit::index_of(int rank) const {
  const auto found = std::ranges::find(parts, rank, &Part::rank);
  return found != parts.end() ? std::optional(found - parts.begin()) : std::nullopt;
}

std::optional<CommitChoice> choose_commit(std::span<const std::vector<HeldCommit>> by_holder) {
  std::set<Stamp, std::greater<>> stamps;
  for (const std::vector<HeldCommit>& commits : by_holder) {
    for (const HeldCommit& held : commits) stamps.insert(held.stamp);
  }
  if (stamps.empty()) return std::nullopt;
  const Stamp newest = *stamps.begin();
  for (const Stamp stamp : stamps) {
    if (stamp.commits + 1 < newest.commits || stamp.is_agreed() != newest.is_agreed()) continue;
    if (CommitChoice choice = collect(by_holder, stamp); choice.commit.is_complete()) return choice;
  }
  return collect(by_holder, newest);
}

}  // namespace hvd::protocol
