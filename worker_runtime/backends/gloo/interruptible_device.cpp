#include "worker_runtime/backends/gloo/interruptible_device.hpp"

#include <gloo/transport/context.h>

#include <optional>

#include "worker_runtime/backends/owning_process.hpp"

namespace hvd::detail {
namespace {

namespace transport = gloo::transport;

class InterruptibleBuffer : public transport::UnboundBuffer {
 public:
  InterruptibleBuffer(std::unique_ptr<transport::UnboundBuffer> inner, Interruption& interruption)
      : transport::UnboundBuffer(inner->ptr, inner->size),
        inner_(std::move(inner)),
        interruption_(interruption),
        waker_(interruption, [this] {
          inner_->abortWaitRecv();
          inner_->abortWaitSend();
        }) {}

  // Gloo's collectives would take an aborted wait for a finished one.
  bool waitRecv(int* rank, std::chrono::milliseconds timeout) override {
    return unless_interrupted(inner_->waitRecv(rank, timeout));
  }
  bool waitSend(int* rank, std::chrono::milliseconds timeout) override {
    return unless_interrupted(inner_->waitSend(rank, timeout));
  }
  void abortWaitRecv() override { inner_->abortWaitRecv(); }
  void abortWaitSend() override { inner_->abortWaitSend(); }

  void send(int to, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    inner_->send(to, slot, offset, bytes);
  }
  void recv(int from, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    inner_->recv(from, slot, offset, bytes);
  }
  void recv(std::vector<int> from, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    inner_->recv(std::move(from), slot, offset, bytes);
  }

 private:
  bool unless_interrupted(bool is_done) const {
    if (!is_done) interruption_.check();
    return is_done;
  }

  std::unique_ptr<transport::UnboundBuffer> inner_;
  Interruption& interruption_;
  Interruption::Waker waker_;
};

/// Tells when a context publishes its address, by which time it has made all its pairs.
class ObservedStore : public gloo::IStore {
 public:
  ObservedStore(gloo::IStore& inner, std::function<void()> on_set) : inner_(inner), on_set_(std::move(on_set)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    on_set_();
    inner_.set(key, data);
  }
  std::vector<char> get(const std::string& key) override { return inner_.get(key); }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& timeout) override {
    inner_.wait(keys, timeout);
  }

 private:
  gloo::IStore& inner_;
  std::function<void()> on_set_;
};

class InterruptibleContext : public transport::Context {
 public:
  InterruptibleContext(std::shared_ptr<transport::Context> inner, Interruption& interruption)
      : transport::Context(inner->rank, inner->size), inner_(std::move(inner)), interruption_(interruption) {}

  /// Closing the pairs ends the wait for a connection, which then seems to have been made. Later they stay open, for
  /// what peers have yet to read.
  void createAndConnectAllPairs(gloo::IStore& store) override try {
    std::optional<Interruption::Waker> waker;
    ObservedStore observed(store, [&] { waker.emplace(interruption_, [this] { close_pairs(); }); });
    inner_->setTimeout(getTimeout());
    inner_->createAndConnectAllPairs(observed);
    interruption_.check();
  } catch (...) {
    close_pairs();
    // Gloo's listener keeps a pointer to a pair that waited for a connection, and uses it if that still comes.
    leak(inner_);
    throw;
  }

  std::unique_ptr<transport::Pair>& createPair(int peer) override { return inner_->createPair(peer); }
  std::unique_ptr<transport::Pair>& getPair(int peer) override { return inner_->getPair(peer); }

  std::unique_ptr<transport::UnboundBuffer> createUnboundBuffer(void* start, std::size_t bytes) override {
    return std::make_unique<InterruptibleBuffer>(inner_->createUnboundBuffer(start, bytes), interruption_);
  }

 private:
  void close_pairs() {
    for (int peer = 0; peer < size; ++peer) {
      if (const auto& pair = inner_->getPair(peer)) pair->close();
    }
  }

  std::shared_ptr<transport::Context> inner_;
  Interruption& interruption_;
};

}  // namespace

std::shared_ptr<transport::Context> InterruptibleDevice::createContext(int rank, int size) {
  return std::make_shared<InterruptibleContext>(tcp_->createContext(rank, size), interruption_);
}

}  // namespace hvd::detail
