#include "worker_runtime/backends/gloo/interruptible_device.hpp"

#include <gloo/transport/context.h>

namespace hvd::detail {
namespace {

namespace transport = gloo::transport;

class InterruptibleBuffer : public transport::UnboundBuffer {
 public:
  InterruptibleBuffer(std::unique_ptr<transport::UnboundBuffer> inner, Interruption& interruption)
      : transport::UnboundBuffer(inner->ptr, inner->size),
        inner_(std::move(inner)),
        interruption_(interruption),
        alarm_(interruption, [this] {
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
  Interruption::Alarm alarm_;
};

class InterruptibleContext : public transport::Context {
 public:
  InterruptibleContext(std::shared_ptr<transport::Context> inner, Interruption& interruption)
      : transport::Context(inner->rank, inner->size), inner_(std::move(inner)), interruption_(interruption) {}

  std::unique_ptr<transport::Pair>& createPair(int peer) override {
    const std::lock_guard lock(pairs_mutex_);
    interruption_.check();
    inner_->setTimeout(getTimeout());
    return inner_->createPair(peer);
  }
  std::unique_ptr<transport::Pair>& getPair(int peer) override { return inner_->getPair(peer); }

  std::unique_ptr<transport::UnboundBuffer> createUnboundBuffer(void* start, std::size_t bytes) override {
    return std::make_unique<InterruptibleBuffer>(inner_->createUnboundBuffer(start, bytes), interruption_);
  }

  /// Ends the wait for a connection, which then seems to have been made.
  void close_pairs() {
    const std::lock_guard lock(pairs_mutex_);
    for (int peer = 0; peer < size; ++peer) {
      if (const auto& pair = inner_->getPair(peer)) pair->close();
    }
  }

 private:
  std::shared_ptr<transport::Context> inner_;
  Interruption& interruption_;
  std::mutex pairs_mutex_;
};

}  // namespace

std::shared_ptr<transport::Context> InterruptibleDevice::createContext(int rank, int size) {
  auto context = std::make_shared<InterruptibleContext>(tcp_->createContext(rank, size), interruption_);
  connecting_ = std::make_unique<Interruption::Alarm>(interruption_, [context] { context->close_pairs(); });
  return context;
}

void InterruptibleDevice::connecting_is_over() {
  connecting_.reset();
  interruption_.check();
}

}  // namespace hvd::detail
