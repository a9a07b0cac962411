#include "launcher/agent/commits/commit_stores.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {
namespace {

protocol::HeldCommit newest_in(const SharedStore& files) {
  const std::vector<protocol::HeldCommit> commits =
      files ? protocol::read_commits(*files) : std::vector<protocol::HeldCommit>();
  return commits.empty() ? protocol::HeldCommit{} : commits.front();
}

protocol::Stamp stamp_in(const SharedStore& files) { return newest_in(files).stamp; }

}  // namespace

void CommitStores::begin_session(int worker) {
  Store& store = stores_[worker];
  if (!store.has_entered_run) return;
  if (!store.had_elastic_run) keep_as_spare(store.files);
  store.had_elastic_run = true;
  store.files.reset();
}

const protocol::StoreFiles& CommitStores::files_for(int worker) {
  Store& store = stores_[worker];
  if (!store.had_elastic_run && !spares_.empty() && stamp_in(spares_.back()) > stamp_in(store.files)) {
    const SharedStore older = std::exchange(store.files, spares_.back());
    spares_.pop_back();
    keep_as_spare(older);
  }
  if (!store.files) store.files = std::make_shared<protocol::StoreFiles>(protocol::create_store_files());
  return *store.files;
}

std::vector<CommitStores::Listed> CommitStores::list() const {
  std::vector<Listed> listed;
  for (const auto& [worker, store] : stores_) {
    if (store.files && !store.had_elastic_run) listed.push_back({store.files, !store.has_ended});
  }
  for (const SharedStore& spare : spares_) listed.push_back({spare, false});
  return listed;
}

wire::CommitMark CommitStores::newest_of(int worker) const {
  const protocol::HeldCommit commit = newest_in(stores_.contains(worker) ? stores_.at(worker).files : nullptr);
  return {commit.stamp, commit.work_seconds};
}

wire::CommitMark CommitStores::newest() const {
  wire::CommitMark newest;
  for (const auto& [worker, store] : stores_) {
    if (const wire::CommitMark own = newest_of(worker); own.stamp > newest.stamp) newest = own;
  }
  return newest;
}

void CommitStores::retire(int worker) {
  if (const Store& store = stores_[worker]; !store.had_elastic_run) keep_as_spare(store.files);
  stores_.erase(worker);
}

void CommitStores::drop_spares() {
  if (std::ranges::none_of(stores_, [](const auto& entry) { return entry.second.had_elastic_run; })) spares_.clear();
}

void CommitStores::keep_as_spare(SharedStore files) {
  if (!stamp_in(files).is_agreed()) return;
  spares_.push_back(std::move(files));
  std::ranges::stable_sort(spares_, {}, stamp_in);
  if (newest_in(spares_.back()).ranks == 0) spares_.erase(spares_.begin(), spares_.end() - 1);
}

}  // namespace hvdrun
