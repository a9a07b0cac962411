#include "worker_runtime/backends/backend.hpp"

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

  int exchange(std::vector<std::uint64_t>& /*words*/, int /*to*/, int /*from*/, int /*channel*/,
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

std::unique_ptr<Backend> make_solo_backend() { return std::make_unique<SoloBackend>(); }

}  // namespace hvd::detail
