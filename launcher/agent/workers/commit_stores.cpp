#include "launcher/agent/workers/commit_stores.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {
namespace {

std::optional<protocol::Stamp> stamp_in(const std::optional<protocol::StoreFiles>& files) {
  return files ? protocol::read_stamp(*files) : std::nullopt;
}

}  // namespace

void CommitStores::begin_session(int worker) {
  Store& store = stores_[worker];
  if (!store.has_entered_run) return;
  store.had_elastic_run = true;
  store.files.reset();
}

const protocol::StoreFiles& CommitStores::files_for(int worker) {
  Store& store = stores_[worker];
  if (!store.had_elastic_run && stamp_in(spare_) > stamp_in(store.files)) {
    store.files = std::move(spare_);
    spare_.reset();
  }
  if (!store.files) store.files = protocol::create_store_files();
  return *store.files;
}

std::uint64_t CommitStores::commits(int worker) const {
  return stores_.contains(worker) ? stamp_in(stores_.at(worker).files).value_or(protocol::Stamp{}).commits : 0;
}

std::uint64_t CommitStores::max_commits() const {
  std::uint64_t count = 0;
  for (const auto& [worker, store] : stores_) count = std::max(count, commits(worker));
  return count;
}

void CommitStores::retire(int worker) {
  Store& store = stores_[worker];
  const protocol::Stamp stamp = stamp_in(store.files).value_or(protocol::Stamp{});
  if (stamp.is_agreed() && !store.had_elastic_run && stamp > stamp_in(spare_)) spare_ = std::move(store.files);
  stores_.erase(worker);
}

}  // namespace hvdrun
