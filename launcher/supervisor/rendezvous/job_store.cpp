#include "launcher/supervisor/rendezvous/job_store.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {

std::optional<action::Send> JobStore::put(const protocol::StoreEntry& entry) {
  values_[entry.key] = entry.value;
  auto askers = askers_.extract(entry.key);
  if (!askers) return std::nullopt;
  return action::Send{std::move(askers.mapped()), entry};
}

std::optional<action::Send> JobStore::get(int host, const protocol::StoreQuery& query) {
  const auto found = values_.find(query.key);
  if (found != values_.end()) return action::Send{{host}, protocol::StoreEntry{query.key, found->second}};
  askers_[query.key].push_back(host);
  return std::nullopt;
}

std::vector<wire::Departure> JobStore::opened(int session) {
  latest_session_ = std::max(latest_session_, session);
  std::vector<wire::Departure> due;
  while (!held_.empty() && held_.begin()->first <= latest_session_) {
    const wire::Departure departure = held_.extract(held_.begin()).mapped();
    ++announced_;
    if (announced_ <= kMaxUnbatched) {
      due.push_back(departure);
    } else {
      const auto [batch, is_new] = batches_.try_emplace({departure.session, departure.and_later}, departure);
      if (!is_new) batch->second.others.push_back(departure.rank);
    }
  }
  return due;
}

std::vector<wire::Departure> JobStore::take_batches() {
  std::vector<wire::Departure> due;
  for (auto& [kind, batch] : std::exchange(batches_, {})) due.push_back(std::move(batch));
  return due;
}

std::vector<wire::Departure> JobStore::departed(const wire::Departure& departure) {
  held_.emplace(departure.session, departure);
  return opened(latest_session_);
}

}  // namespace hvdrun
