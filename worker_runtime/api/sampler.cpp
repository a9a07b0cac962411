#include <algorithm>
#include <hvd/elastic.hpp>
#include <hvd/error.hpp>

#include "worker_runtime/elastic/permutation.hpp"

namespace hvd::elastic {

Sampler::Sampler(std::size_t samples, std::uint64_t seed) : samples_(samples), seed_(seed) {
  if (samples == 0) throw UsageError("a Sampler needs at least one sample");
}

Sampler::Batch Sampler::next_batch(const Communicator& ranks, std::size_t batch_size) {
  Batch batch{.total = size_of_next(batch_size)};
  for (auto index = static_cast<std::size_t>(ranks.rank()); index < batch.total; index += ranks.size()) {
    batch.own.push_back(detail::shuffled(position_ + index, samples_, seed_, epoch_));
  }
  move_on(batch.total);
  return batch;
}

Sampler::Batch Sampler::next_batch(BatchBalancer& balancer, std::size_t batch_size) {
  Batch batch{.total = size_of_next(batch_size)};
  const BatchBalancer::Share share = balancer.next(batch.total);
  for (std::size_t index = share.offset; index < share.offset + share.count; ++index) {
    batch.own.push_back(detail::shuffled(position_ + index, samples_, seed_, epoch_));
  }
  move_on(batch.total);
  return batch;
}

std::size_t Sampler::size_of_next(std::size_t batch_size) const {
  if (batch_size == 0) throw UsageError("a batch needs at least one sample");
  return std::min(batch_size, samples_ - position_);
}

void Sampler::move_on(std::size_t dealt) {
  position_ += dealt;
  if (position_ < samples_) return;
  position_ = 0;
  ++epoch_;
}

}  // namespace hvd::elastic
