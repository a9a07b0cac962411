#include <algorithm>
#include <hvd/elastic.hpp>
#include <hvd/error.hpp>

#include "worker_runtime/elastic/permutation.hpp"

namespace hvd::elastic {

Sampler::Sampler(std::size_t samples, std::uint64_t seed) : samples_(samples), seed_(seed) {
  if (samples == 0) throw UsageError("a Sampler needs at least one sample");
}

Sampler::Batch Sampler::next_batch(const Communicator& ranks, std::size_t batch_size) {
  if (batch_size == 0) throw UsageError("a batch needs at least one sample");
  Batch batch{.total = std::min(batch_size, samples_ - position_)};
  for (auto index = static_cast<std::size_t>(ranks.rank()); index < batch.total; index += ranks.size()) {
    batch.own.push_back(detail::shuffled(position_ + index, samples_, seed_, epoch_));
  }
  position_ += batch.total;
  if (position_ == samples_) {
    position_ = 0;
    ++epoch_;
  }
  return batch;
}

}  // namespace hvd::elastic
