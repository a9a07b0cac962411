// One rank's side of agreeing on which operations to carry out, and in which order. It only decides: the caller moves
// the bytes. All ranks go through each round together:
//
//   1. ready_bits()  Each rank fills in a few words, and all are combined with a bitwise AND.
//   2. count()       An operation is agreed if every rank set the bit of its cache slot. Unnamed operations are agreed
//                    if all ranks' digests of theirs are equal. A repeated step ends here.
//   3. requests()    Only if some rank has anything else: rank 0 gathers it and decide()s, and all apply() the
//                    response.
//
// A rank need not enter a round while it has nothing pending, since nothing can be agreed without it.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>

#include "worker_runtime/negotiation/coordinator.hpp"
#include "worker_runtime/negotiation/response_cache.hpp"

namespace hvd::detail {

/// A request, under an identity that the caller knows it by.
using Ticket = std::shared_ptr<Request>;

struct Agreed {
  Ticket ticket;  ///< Null where this rank has joined, and only stands in.
  std::shared_ptr<const Decision> decision;
};

class Negotiation {
 public:
  struct Count {
    bool needs_coordinator = false;
    bool had_news = false;  ///< If not, every rank waits for something, and another round now would be in vain.
    bool has_announcement = false;
  };

  Negotiation(int rank, int size, std::size_t cache_capacity, std::string host = "")
      : rank_(rank), size_(size), host_(std::move(host)), cache_(cache_capacity), coordinator_(size) {}

  /// Between rounds. No pending request may have its name, and none may follow a pending join or a leave.
  void submit(Ticket ticket);

  /// Between rounds. Every rank's next count says that there is an announcement.
  void announce() { announces_ = true; }
  /// Between the same two rounds on every rank.
  void set_cache_capacity(std::size_t capacity) {
    if (capacity != cache_.capacity()) cache_ = ResponseCache(capacity);
  }

  std::span<std::uint64_t> ready_bits();
  /// Once the ready bits have been combined in place.
  Count count();
  std::vector<Request> requests();
  Response decide(std::vector<std::vector<Request>> requests);
  void apply(Response response);

  /// In an order that is the same on every rank.
  std::vector<Agreed> take_agreed() { return std::exchange(agreed_, {}); }

 private:
  struct Named {
    Ticket ticket;
    std::optional<std::size_t> slot;
  };

  bool offers_unnamed() const;
  void agree_on_unnamed();
  Ticket take_sent(const Decision& decision);

  int rank_;
  int size_;
  std::string host_;
  ResponseCache cache_;
  Coordinator coordinator_;
  std::vector<std::uint64_t> ready_bits_;
  bool has_news_ = false;
  bool announces_ = false;

  std::vector<Named> named_;  ///< These three are not with the coordinator.
  std::vector<Ticket> unnamed_;
  std::vector<Ticket> shutdowns_done_;  ///< A join or a leave.
  std::unordered_map<std::string, Ticket> sent_named_;
  std::deque<Ticket> sent_unnamed_;
  Ticket sent_join_;
  std::vector<Agreed> agreed_;
};

}  // namespace hvd::detail
