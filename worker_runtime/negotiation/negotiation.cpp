#include "worker_runtime/negotiation/negotiation.hpp"

#include <algorithm>
#include <bit>

#include "common/fingerprint.hpp"

namespace hvd::detail {
namespace {

// The words of the ready bits. Each flag is set for "no", so that it survives the AND only if no rank says yes.
enum Word : std::size_t { kFlags, kDigest, kInverseDigest, kFirstSlotWord };
enum Flag : std::uint64_t {
  kNoRequests = 1,
  kNoUnnamed = 2,
  kNoSubmissions = 4,
  kNoAnnouncement = 8,
  kNoStreamWaits = 16,
  kNoHostWaits = 32
};
/// Above the flags, the lowest bits are set, one for each round: their AND is the minimum.
constexpr int kGpuRoundsShift = 8;
constexpr std::size_t kMaxGpuRounds = 64 - kGpuRoundsShift;

constexpr std::size_t kSlotsPerWord = 64;
constexpr std::size_t slot_word(std::size_t slot) { return kFirstSlotWord + slot / kSlotsPerWord; }
constexpr std::uint64_t slot_bit(std::size_t slot) { return std::uint64_t{1} << (slot % kSlotsPerWord); }

std::vector<Request> requests_of(const std::vector<RequestPtr>& submitted) {
  std::vector<Request> requests;
  requests.reserve(submitted.size());
  for (const RequestPtr& request : submitted) requests.push_back(*request);
  return requests;
}

}  // namespace

void Negotiation::submit(RequestPtr request) {
  has_submissions_ = true;
  if (is_join_or_leave(request->signature.kind)) {
    joins_and_leaves_.push_back(std::move(request));
  } else if (request->name.empty()) {
    unnamed_.push_back(std::move(request));
  } else {
    named_.push_back({std::move(request), std::nullopt});
  }
}

/// Not while earlier ones are with the coordinator, which these must not overtake.
bool Negotiation::offers_unnamed() const {
  return cache_.enabled() && !unnamed_.empty() && sent_unnamed_.empty() &&
         std::all_of(unnamed_.begin(), unnamed_.end(),
                     [](const RequestPtr& request) { return request->call_error.empty(); });
}

std::span<std::uint64_t> Negotiation::ready_bits(GpuVote gpu) {
  ready_bits_.assign(slot_word(cache_.slots() + kSlotsPerWord - 1), 0);
  bool has_requests = !joins_and_leaves_.empty();
  for (Named& named : named_) {
    named.slot = cache_.find(*named.request, rank_);
    if (named.slot) ready_bits_[slot_word(*named.slot)] |= slot_bit(*named.slot);
    has_requests |= !named.slot;
  }
  if (offers_unnamed()) {
    common::Fingerprint digest;
    encoded_.clear();
    for (const RequestPtr& request : unnamed_) append_encoded(encoded_, request->signature);
    digest.add(encoded_);
    ready_bits_[kDigest] = digest.value();
    ready_bits_[kInverseDigest] = ~digest.value();
  }
  ready_bits_[kFlags] = (has_requests ? 0 : +kNoRequests) | (unnamed_.empty() ? +kNoUnnamed : 0) |
                        (has_submissions_ ? 0 : +kNoSubmissions) | (announces_ ? 0 : +kNoAnnouncement);
  ready_bits_[kFlags] |= ((std::uint64_t{1} << std::min(gpu.ended_rounds, kMaxGpuRounds)) - 1) << kGpuRoundsShift;
  ready_bits_[kFlags] |= (gpu.streams_wait ? 0 : +kNoStreamWaits) | (gpu.host_waits ? 0 : +kNoHostWaits);
  has_submissions_ = false;
  announces_ = false;
  return ready_bits_;
}

Negotiation::Flags Negotiation::match_ready_bits() {
  // A bit in which two digests differ is clear in both words, and so is every bit if a rank gave none.
  const bool unnamed_agreed = (ready_bits_[kDigest] | ready_bits_[kInverseDigest]) == ~std::uint64_t{0};
  if (unnamed_agreed) agree_on_unnamed();

  std::erase_if(named_, [&](Named& named) {
    if (!named.slot || (ready_bits_[slot_word(*named.slot)] & slot_bit(*named.slot)) == 0) return false;
    hits_.push_back(std::move(named));
    return true;
  });
  if (hits_.size() > 1) std::ranges::sort(hits_, {}, &Named::slot);
  for (Named& hit : hits_) agreed_.push_back({std::move(hit.request), cache_.use(hit.slot.value())});
  hits_.clear();

  const std::uint64_t flags = ready_bits_[kFlags];
  const bool needs_coordinator = (flags & kNoRequests) == 0 || ((flags & kNoUnnamed) == 0 && !unnamed_agreed);
  return {needs_coordinator,
          needs_coordinator || (flags & kNoSubmissions) == 0,
          (flags & kNoAnnouncement) == 0,
          {static_cast<std::size_t>(std::countr_one(flags >> kGpuRoundsShift)), (flags & kNoStreamWaits) == 0,
           (flags & kNoHostWaits) == 0}};
}

void Negotiation::agree_on_unnamed() {
  for (RequestPtr& request : unnamed_) {
    const Signature& signature = request->signature;
    if (!last_unnamed_ || last_unnamed_->signature != signature) {
      auto decision = boost::make_local_shared<Decision>(Decision{.signature = signature});
      if (signature.kind == Kind::allgather) decision->rows.assign(size_, signature.tensors[0].rows);
      last_unnamed_ = std::move(decision);
    }
    agreed_.push_back({std::move(request), last_unnamed_});
  }
  unnamed_.clear();
}

std::vector<Request> Negotiation::requests() {
  std::vector<RequestPtr> outgoing = std::exchange(unnamed_, {});
  sent_unnamed_.insert(sent_unnamed_.end(), outgoing.begin(), outgoing.end());
  // A rank that joins also sends what it has set a bit for, or the coordinator would take it as absent from those.
  std::erase_if(named_, [&](const Named& named) {
    if (named.slot && joins_and_leaves_.empty()) return false;
    outgoing.push_back(named.request);
    sent_named_.emplace(named.request->name, named.request);
    return true;
  });
  for (const RequestPtr& request : std::exchange(joins_and_leaves_, {})) {
    if (request->signature.kind == Kind::join) sent_join_ = request;
    outgoing.push_back(request);
  }
  std::vector<Request> requests = requests_of(outgoing);
  for (Request& request : requests) request.host = host_;
  return requests;
}

Response Negotiation::decide(std::vector<std::vector<Request>> requests) {
  return coordinator_.decide(std::move(requests), [this](const std::string& name) { return cache_.contains(name); });
}

void Negotiation::apply(Response response) {
  if (response.cache_suspended) cache_.clear();
  for (const std::string& name : response.evictions) cache_.erase(name);
  for (Decision& decided : response.decisions) {
    const DecisionPtr decision = boost::make_local_shared<Decision>(std::move(decided));
    if (!decision->name.empty() && decision->error.empty() && !response.cache_suspended) cache_.insert(decision);
    agreed_.push_back({take_sent(*decision), decision});
  }
}

RequestPtr Negotiation::take_sent(const Decision& decision) {
  if (decision.signature.kind == Kind::join) return std::exchange(sent_join_, nullptr);
  if (!decision.name.empty()) {
    auto sent = sent_named_.extract(decision.name);
    return sent ? std::move(sent.mapped()) : nullptr;
  }
  if (sent_unnamed_.empty()) return nullptr;
  RequestPtr oldest = std::move(sent_unnamed_.front());
  sent_unnamed_.pop_front();
  return oldest;
}

}  // namespace hvd::detail
