// One rank's side of agreeing on which operations to carry out, and in which order. It only decides: the caller moves
// the bytes. All ranks go through each round together:
//
//   1. ready_bits()        Each rank fills in a few words, and all are combined with a bitwise AND.
//   2. match_ready_bits()  An operation is agreed if every rank set the bit of its cache slot. Unnamed operations are
//                          agreed if all ranks' digests of theirs are equal. A repeated step ends here.
//   3. requests()          Only if some rank has anything else: rank 0 gathers it and decide()s, and all apply() the
//                          response.
//
// A rank need not enter a round while it has nothing pending, since nothing can be agreed without it.
//
// The ready bits also say how many earlier rounds each rank's GPU has got through, so confirming those takes no
// exchange of its own.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>

#include "worker_runtime/kernels/wire_format.hpp"
#include "worker_runtime/negotiation/coordinator.hpp"
#include "worker_runtime/negotiation/response_cache.hpp"

namespace hvd::detail {

/// A request, under an identity that the caller knows it by.
using RequestPtr = std::shared_ptr<Request>;

struct Agreed {
  RequestPtr request;  ///< Null on a rank that has called join().
  DecisionPtr decision;
  /// With compression, for each tensor, the power of two that scales it into the compressed dtype's range. Nothing for
  /// one that is sent uncompressed. The ranks choose these anew in each round.
  std::vector<std::optional<int>> exponents;

  std::optional<int> exponent_of(std::size_t tensor) const {
    return exponents.empty() ? std::nullopt : exponents[tensor];
  }
  WireFormat wire_of(std::size_t tensor) const {
    const Signature& signature = decision->signature;
    const Compression compression = exponent_of(tensor) ? signature.compression : Compression::none;
    return wire_for(signature.tensors[tensor].type, signature.op, compression);
  }
};

using AgreedList = std::vector<Agreed>;

/// What a rank says of its GPU operations in a round, and what comes of all ranks' words.
struct GpuVote {
  std::size_t ended_rounds =
      0;  ///< Of the unconfirmed ones; on every rank. Of very many, the rest count in the next round.
  bool streams_wait = false;  ///< On any rank: the program leaves waits to its streams.
  bool host_waits = false;    ///< On any rank, for an operation that is not yet enqueued.
};

class Negotiation {
 public:
  struct Flags {
    bool needs_coordinator = false;
    bool had_submissions = false;  ///< If not, every rank waits for something, and another round now would be in vain.
    bool has_announcement = false;
    GpuVote gpu;
  };

  Negotiation(int rank, int size, std::size_t cache_capacity, std::string host = "")
      : rank_(rank), size_(size), host_(std::move(host)), cache_(cache_capacity), coordinator_(size) {}

  /// Between rounds. No pending request may have its name, and none may follow a pending join or a leave.
  void submit(RequestPtr request);

  /// Between rounds. Every rank's next flags say that there is an announcement.
  void announce() { announces_ = true; }
  /// Between the same two rounds on every rank.
  void set_cache_capacity(std::size_t capacity) {
    if (capacity != cache_.capacity()) cache_ = ResponseCache(capacity);
  }

  std::span<std::uint64_t> ready_bits(GpuVote gpu = {});
  /// Once the ready bits have been combined in place.
  Flags match_ready_bits();
  std::vector<Request> requests();
  Response decide(std::vector<std::vector<Request>> requests);
  void apply(Response response);

  /// Of this round, in an order that is the same on every rank. The caller empties it before the next.
  AgreedList& agreed() { return agreed_; }

 private:
  struct Named {
    RequestPtr request;
    std::optional<std::size_t> slot;
  };

  bool offers_unnamed() const;
  void agree_on_unnamed();
  RequestPtr take_sent(const Decision& decision);

  int rank_;
  int size_;
  std::string host_;
  ResponseCache cache_;
  Coordinator coordinator_;
  std::vector<std::uint64_t> ready_bits_;
  bool has_submissions_ = false;
  bool announces_ = false;

  std::vector<Named> named_;  ///< These three are not with the coordinator.
  std::vector<RequestPtr> unnamed_;
  std::vector<RequestPtr> joins_and_leaves_;
  std::unordered_map<std::string, RequestPtr> sent_named_;
  std::deque<RequestPtr> sent_unnamed_;
  RequestPtr sent_join_;
  std::vector<Named> hits_;
  AgreedList agreed_;
  std::string encoded_;
  DecisionPtr last_unnamed_;
};

}  // namespace hvd::detail
