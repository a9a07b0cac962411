#include "worker_runtime/negotiation/response_cache.hpp"

namespace hvd::detail {

std::optional<std::size_t> ResponseCache::find(const Request& request, int rank) const {
  const auto found = slot_of_.find(request.name);
  if (found == slot_of_.end() || !request.call_error.empty()) return std::nullopt;
  const Decision& decision = *slots_[found->second].decision;
  const Signature& asked = request.signature;
  const bool same = asked.matches(decision.signature) &&
                    (asked.kind != Kind::allgather || asked.tensors[0].rows == decision.rows[rank]);
  return same ? std::optional(found->second) : std::nullopt;
}

DecisionPtr ResponseCache::use(std::size_t slot) {
  by_age_.splice(by_age_.end(), by_age_, slots_[slot].age);
  return slots_[slot].decision;
}

void ResponseCache::insert(DecisionPtr decision) {
  if (!enabled()) return;
  erase(decision->name);
  if (slot_of_.size() == capacity_) erase(slots_[by_age_.front()].decision->name);
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const std::size_t slot = free_slots_.back();
  free_slots_.pop_back();
  slot_of_.emplace(decision->name, slot);
  slots_[slot] = {std::move(decision), by_age_.insert(by_age_.end(), slot)};
}

void ResponseCache::erase(const std::string& name) {
  const auto entry = slot_of_.find(name);
  if (entry == slot_of_.end()) return;
  const std::size_t slot = entry->second;
  slot_of_.erase(entry);
  by_age_.erase(slots_[slot].age);
  slots_[slot] = {};
  free_slots_.push_back(slot);
}

}  // namespace hvd::detail
