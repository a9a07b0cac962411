#include "launcher/supervisor/recovery/recovery.hpp"

#include <algorithm>

namespace hvdrun {
namespace {

/// Up to this many hosts and ranks, reviews follow each other without a gap.
constexpr int kMaxReviewedAtOnce = 256;
constexpr Seconds kReviewGapForEach{3e-6};

}  // namespace

Recovery::Recovery(JobContext& job, JobRanks& ranks)
    : job_(job), ranks_(ranks), pool_(job, ranks.workers()), policy_(job.plan.recovery) {}

void Recovery::end_review() {
  const int hosts = job_.hosts.size();
  const int size = hosts + total_of(ranks_.workers().shares());
  next_review_ = size > kMaxReviewedAtOnce ? job_.now + (size + 4 * hosts) * kReviewGapForEach : job_.now;
  is_review_requested_ = false;
}

void Recovery::note_progress() {
  failing_hosts_.clear();
  for (const HostSlots& share : ranks_.workers().shares()) proven_hosts_.insert(share.host);
}

std::set<int> Recovery::note_failures(const std::vector<int>& ranks) {
  std::set<int> hosts;
  for (const int rank : ranks) hosts.insert(ranks_.host_of_rank(rank));
  std::set<int> suspects;
  for (const int host : hosts) {
    const bool is_unproven = !proven_hosts_.empty() && !proven_hosts_.contains(host);
    if (is_unproven || failing_hosts_.contains(host)) suspects.insert(host);
    failing_hosts_.insert(host);
  }
  return hosts.size() < ranks_.workers().shares().size() ? suspects : std::set<int>();
}

bool Recovery::can_do_without(const std::vector<int>& ranks) const {
  HostShares proven = pool_.usable_slots();
  std::erase_if(proven, [this](const HostSlots& offer) { return !proven_hosts_.contains(offer.host); });
  const auto is_on_proven_host = [this](int rank) { return proven_hosts_.contains(ranks_.host_of_rank(rank)); };
  return total_of(proven) >= job_.recovery.min_ranks && std::ranges::none_of(ranks, is_on_proven_host);
}

void Recovery::refuse_growth() {
  if (has_refused_growth_) return;
  has_refused_growth_ = true;
  job_.log(action::Severity::notice,
           "more slots can be used, but the job has reached its --reset-limit and stays as it is");
}

}  // namespace hvdrun
