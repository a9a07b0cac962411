#pragma once

#include <boost/smart_ptr/make_local_shared.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <list>
#include <optional>

#include "worker_runtime/negotiation/requests.hpp"

namespace hvd::detail {

/// Its count is not atomic: only the thread that runs a group's rounds copies or drops one.
using DecisionPtr = boost::local_shared_ptr<const Decision>;

/// The latest decisions on named operations, least recently used first out. Every rank changes its copy in the same way
/// and order, so a slot's number means the same operation everywhere.
class ResponseCache {
 public:
  explicit ResponseCache(std::size_t capacity) : capacity_(capacity) {}

  bool enabled() const { return capacity_ > 0; }
  std::size_t capacity() const { return capacity_; }
  /// One past the highest slot.
  std::size_t slots() const { return slots_.size(); }
  bool contains(const std::string& name) const { return slot_of_.contains(name); }

  /// The slot of the decision that answers exactly this request of this rank.
  std::optional<std::size_t> find(const Request& request, int rank) const;
  DecisionPtr use(std::size_t slot);

  void insert(DecisionPtr decision);
  void erase(const std::string& name);
  void clear() { *this = ResponseCache(capacity_); }

 private:
  struct Slot {
    DecisionPtr decision;
    std::list<std::size_t>::iterator age;
  };

  std::size_t capacity_;
  std::vector<Slot> slots_;
  std::vector<std::size_t> free_slots_;
  std::list<std::size_t> by_age_;
  boost::unordered_flat_map<std::string, std::size_t> slot_of_;
};

}  // namespace hvd::detail
