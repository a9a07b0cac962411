#include "worker_runtime/backends/backend.hpp"

#include <algorithm>
#include <hvd/error.hpp>

namespace hvd::detail {
namespace {

class SoloBackend : public Backend {
 public:
  SoloBackend() : Backend(0, 1) {}

  void allreduce(Bytes /*data*/, Reduction /*reduction*/) override {}
  void broadcast(Bytes /*data*/, int /*root*/) override {}
  void allgather(Bytes /*data*/, Sizes /*blocks*/) override {}
  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes /*received*/) override {
    copy_bytes(output, input.first(sent[0]));
  }
  std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& /*interruption*/) override {
    return ranks.empty() ? nullptr : make_solo_backend();
  }

  std::unique_ptr<Backend> subgroup_of_callers(const std::vector<int>& /*ranks*/, int /*id*/,
                                               Interruption& /*interruption*/) override {
    return make_solo_backend();
  }

  int exchange(Words& /*outgoing*/, Words& /*incoming*/, int /*to*/, int /*from*/, int /*channel*/,
               Interruption* /*cancellation*/) override {
    refuse_peer();
  }
  void send(ConstBytes /*data*/, int /*to*/, int /*channel*/) override { refuse_peer(); }
  void receive(Bytes /*data*/, int /*from*/, int /*channel*/) override { refuse_peer(); }

 private:
  [[noreturn]] static void refuse_peer() { throw UsageError("a group of one has no peer"); }
};

}  // namespace

void Backend::bitwise_and(std::span<std::uint64_t> words) {
  for (int distance = 1; distance < size_; distance *= 2) {
    passed_.assign(words.begin(), words.end());
    exchange(passed_, (rank_ + distance) % size_, (rank_ + size_ - distance) % size_, 0, nullptr);
    for (std::size_t i = 0; i < words.size(); ++i) words[i] &= passed_[i];
  }
}

/// A message is the words; the length of a list, or kIncomplete; and that list of attachments, of the sender and the
/// ranks before it, as far as the receiver lacks them.
void Backend::bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) {
  constexpr std::uint64_t kIncomplete = ~std::uint64_t{0};
  bool is_complete = own.has_value();
  held_.clear();
  if (own) append_to_list(held_, *own);
  received_.resize(std::max(received_.size(), words.size() + 1 + kMaxAttachedBytes / sizeof(std::uint64_t)));
  for (int distance = 1; distance < size_; distance *= 2) {
    ConstBytes unsent = std::as_bytes(std::span(held_));
    for (int i = 0; is_complete && i < std::min(distance, size_ - distance); ++i) take_from_list(unsent);
    const std::span<const std::uint64_t> sent =
        std::span(held_).first(held_.size() - unsent.size() / sizeof(std::uint64_t));
    passed_.assign(words.begin(), words.end());
    passed_.push_back(is_complete ? sent.size() : kIncomplete);
    passed_.insert(passed_.end(), sent.begin(), sent.end());
    exchange(passed_, received_, (rank_ + distance) % size_, (rank_ + size_ - distance) % size_, 0, nullptr);
    for (std::size_t i = 0; i < words.size(); ++i) words[i] &= received_[i];
    is_complete &= received_[words.size()] != kIncomplete;
    const auto list = std::span(received_).subspan(words.size() + 1, is_complete ? received_[words.size()] : 0);
    held_.insert(held_.end(), list.begin(), list.end());
  }
  all.resize(is_complete ? size_ : 0);
  ConstBytes list = std::as_bytes(std::span(held_));
  for (int i = 0; i < std::ssize(all); ++i) all[(rank_ + size_ - i) % size_] = take_from_list(list);
}

int Backend::exchange(Words& words, int to, int from, int channel, Interruption* cancellation) {
  Words incoming(words.size());
  const int source = exchange(words, incoming, to, from, channel, cancellation);
  if (from != kNoRank) words.swap(incoming);
  return source;
}

std::unique_ptr<Backend> make_solo_backend() { return std::make_unique<SoloBackend>(); }

}  // namespace hvd::detail
