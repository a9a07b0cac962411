#include "worker_runtime/backends/gloo/gloo_backend.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/types.h>

#include <algorithm>
#include <hvd/error.hpp>
#include <list>
#include <mutex>
#include <numeric>
#include <optional>

#include "worker_runtime/backends/gloo/interruptible_device.hpp"
#include "worker_runtime/backends/owning_process.hpp"
#include "worker_runtime/backends/sigpipe_shield.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

using std::chrono::milliseconds;

/// Larger buffers move in chunks, so that the time limit is on progress and not on the whole.
constexpr std::size_t kChunkBytes = std::size_t{16} << 20;
/// Past the prefixes that Gloo's own collectives use.
constexpr std::uint8_t kExchangeSlotPrefix = 0x40;

/// What a session's groups share.
struct GlooNetwork {
  KeyValueStore& store;
  std::shared_ptr<gloo::transport::Device> device;
  milliseconds timeout;
};

class StoreAdapter : public gloo::rendezvous::Store {
 public:
  StoreAdapter(const GlooNetwork& network, std::string prefix, Interruption& interruption)
      : network_(network), prefix_(std::move(prefix)), interruption_(interruption) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    network_.store.put(prefix_ + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const auto value = network_.store.get(prefix_ + key, network_.timeout, interruption_);
    if (!value) throw gloo::IoException("Timed out waiting for a peer's address");
    return {value->begin(), value->end()};
  }
  // get() waits by itself.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/, const milliseconds& /*timeout*/) override {}

 private:
  const GlooNetwork& network_;
  std::string prefix_;
  Interruption& interruption_;
};

/// What Gloo has no query for.
struct PairAccess : gloo::transport::tcp::Pair {
  /// It turns negative when Gloo closes the connection.
  static const int& socket(gloo::transport::Pair& pair) {
    return static_cast<gloo::transport::tcp::Pair&>(pair).*&PairAccess::fd_;
  }

  static bool is_closed(gloo::transport::Pair& pair) {
    auto& tcp = static_cast<gloo::transport::tcp::Pair&>(pair);
    const std::lock_guard lock(tcp.*&PairAccess::m_);
    return tcp.*&PairAccess::state_ == CLOSED;
  }
};

/// Gloo refuses a null pointer even for no bytes, and never writes to an input.
std::uint8_t* address_of(ConstBytes bytes) {
  static std::uint8_t nothing;
  return bytes.empty() ? &nothing : reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(bytes.data()));
}

class GlooBackend : public Backend {
 public:
  GlooBackend(GlooNetwork network, std::string name, int rank, int size, Interruption& interruption)
      : Backend(rank, size), network_(std::move(network)), name_(std::move(name)), interruption_(interruption) {
    translate_errors([&] {
      auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
      context->setTimeout(network_.timeout);
      StoreAdapter store(network_, name_ + "/", interruption_);
      std::shared_ptr<gloo::transport::Device> device =
          std::make_shared<InterruptibleDevice>(network_.device, interruption_);
      context->connectFullMesh(store, device);
      context_ = std::move(context);
    });
    // A child that kept a connection open would hide this process's end from the peer.
    for (const int peer : peers()) {
      const int& socket = PairAccess::socket(*context_->getPair(peer));
      ::fcntl(socket, F_SETFD, FD_CLOEXEC);
      sockets_.emplace_back(socket);
    }
  }

  void allreduce(Bytes data, Reduction reduction) override {
    if (data.empty()) return;
    translate_errors([&] {
      gloo::AllreduceOptions options(context_);
      const std::size_t width = size_of(reduction.type);
      const std::size_t count = data.size() / width;
      if (width == 1) options.setOutput(address_of(data), count);
      if (width == 2) options.setOutput(reinterpret_cast<std::uint16_t*>(data.data()), count);
      if (width == 4) options.setOutput(reinterpret_cast<std::uint32_t*>(data.data()), count);
      if (width == 8) options.setOutput(reinterpret_cast<std::uint64_t*>(data.data()), count);
      options.setReduceFunction(reduce_kernel(reduction.type, reduction.op));
      gloo::allreduce(options);
    });
  }

  void broadcast(Bytes data, int root) override {
    in_chunks(data, kChunkBytes, [&](Bytes piece) {
      translate_errors([&] {
        gloo::BroadcastOptions options(context_);
        options.setOutput(address_of(piece), piece.size());
        options.setRoot(root);
        gloo::broadcast(options);
      });
    });
  }

  void allgather(Bytes data, Sizes blocks) override {
    if (data.empty()) return;
    translate_errors([&] {
      gloo::AllgathervOptions options(context_);
      options.setOutput(address_of(data), std::vector<std::size_t>(blocks.begin(), blocks.end()));
      gloo::allgatherv(options);
    });
  }

  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override {
    translate_errors([&] {
      gloo::AlltoallvOptions options(context_);
      options.setInput(address_of(input), std::vector<std::int64_t>(sent.begin(), sent.end()));
      options.setOutput(address_of(output), std::vector<std::int64_t>(received.begin(), received.end()));
      gloo::alltoallv(options);
    });
  }

  std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) override {
    ++subgroups_;
    return ranks.empty() ? nullptr : connect(ranks, fmt::format("{}.{}", subgroups_, ranks.front()), interruption);
  }

  std::unique_ptr<Backend> subgroup_of_callers(const std::vector<int>& ranks, int id,
                                               Interruption& interruption) override {
    return connect(ranks, fmt::format("set {}", id), interruption);
  }

  int exchange(Words& outgoing, Words& incoming, int to, int from, int channel, Interruption* cancellation) override {
    std::list<Exchange> own(1);
    Exchange& buffers = own.front();
    buffers.outgoing.swap(outgoing);
    buffers.incoming.swap(incoming);
    int source = from;
    bool is_done = false;
    translate_errors([&] {
      buffers.in = buffer_for(std::as_bytes(std::span(buffers.incoming)));
      buffers.out = buffer_for(std::as_bytes(std::span(buffers.outgoing)));
      std::optional<Interruption::Waker> waker;
      if (cancellation != nullptr) {
        waker.emplace(*cancellation, [&] {
          buffers.in->abortWaitRecv();
          buffers.out->abortWaitSend();
        });
      }
      if (from == kAnyRank) buffers.in->recv(peers(), slot_of(channel));
      if (from >= 0) buffers.in->recv(from, slot_of(channel));
      if (to >= 0) buffers.out->send(to, slot_of(channel));
      is_done = (from == kNoRank || buffers.in->waitRecv(&source, kNoTimeout)) &&
                (to < 0 || buffers.out->waitSend(kNoTimeout));
    });
    if (!is_done) {
      const std::lock_guard lock(cancelled_mutex_);
      cancelled_.splice(cancelled_.end(), own);
      cancellation->check();
    }
    buffers.outgoing.swap(outgoing);
    buffers.incoming.swap(incoming);
    return source;
  }

  void send(ConstBytes data, int to, int channel) override {
    in_chunks(data, kChunkBytes, [&](ConstBytes chunk) {
      translate_errors([&] {
        const auto buffer = buffer_for(chunk);
        buffer->send(to, slot_of(channel));
        buffer->waitSend(network_.timeout);
      });
    });
  }

  void receive(Bytes data, int from, int channel) override {
    in_chunks(data, kChunkBytes, [&](Bytes chunk) {
      translate_errors([&] {
        const auto buffer = buffer_for(chunk);
        buffer->recv(from, slot_of(channel));
        buffer->waitRecv(network_.timeout);
      });
    });
  }

  bool has_lost(int peer) override { return PairAccess::is_closed(*context_->getPair(peer)); }

  void disconnect() override { context_->closeConnections(); }

 private:
  struct Exchange {
    std::vector<std::uint64_t> outgoing;
    std::vector<std::uint64_t> incoming;
    std::unique_ptr<gloo::transport::UnboundBuffer> out;
    std::unique_ptr<gloo::transport::UnboundBuffer> in;
  };

  std::unique_ptr<Backend> connect(const std::vector<int>& ranks, const std::string& name, Interruption& interruption) {
    if (ranks.size() == 1) return make_solo_backend();
    const auto own = static_cast<int>(std::find(ranks.begin(), ranks.end(), rank()) - ranks.begin());
    return std::make_unique<GlooBackend>(network_, name_ + "/" + name, own, static_cast<int>(ranks.size()),
                                         interruption);
  }

  static std::uint64_t slot_of(int channel) { return gloo::Slot::build(kExchangeSlotPrefix, channel); }

  std::unique_ptr<gloo::transport::UnboundBuffer> buffer_for(ConstBytes bytes) {
    return context_->createUnboundBuffer(address_of(bytes), bytes.size());
  }

  std::vector<int> peers() const {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::erase(ranks, rank());
    return ranks;
  }

  template <class Call>
  void translate_errors(const Call& call) {
    const SigpipeShield shield;
    try {
      call();
    } catch (const gloo::IoException& error) {
      throw_peer_lost(error.what());
    } catch (const gloo::Exception& error) {
      throw Error(fmt::format("Gloo failed: {}", error.what()));
    } catch (const gloo::EnforceNotMet& error) {
      // Gloo also asserts on what it finds of a connection that a dying peer has just reset.
      interruption_.wait_for(milliseconds(500));
      interruption_.check();
      throw Error(fmt::format("Gloo failed: {}", error.what()));
    }
  }

  [[noreturn]] void throw_peer_lost(std::string_view text) {
    if (text.find("imed out") != std::string_view::npos || text.find("timeout") != std::string_view::npos) {
      throw PeerLostError(fmt::format("a peer did not answer within {} s (--gloo-timeout-seconds): {}",
                                      std::chrono::duration<double>(network_.timeout).count(), text));
    }
    // The interruption names the rank. And if that rank has failed, its failure should be the first on record.
    interruption_.wait_for(std::chrono::seconds(3));
    interruption_.check();
    throw PeerLostError(fmt::format("the connection to a peer was lost: {}", text));
  }

  GlooNetwork network_;
  std::string name_;
  Interruption& interruption_;
  std::shared_ptr<gloo::Context> context_;
  std::list<ClosedInChildren> sockets_;
  std::mutex cancelled_mutex_;
  /// Gloo cannot take a posted buffer back, and a connection that meets a destroyed one is stuck for good.
  std::list<Exchange> cancelled_;
  int subgroups_ = 0;
};

std::shared_ptr<gloo::transport::Device> open_device(const BackendSettings& settings) {
  gloo::transport::tcp::attr where;
  where.iface = settings.interface;
  if (settings.interface.empty()) where.hostname = settings.address;
  const SigpipeShield shield;
  try {
    return gloo::transport::tcp::CreateDevice(where);
  } catch (const std::exception& error) {
    throw Error(fmt::format("Gloo cannot listen on {}{}: {}", where.iface, where.hostname, error.what()));
  }
}

}  // namespace

std::unique_ptr<Backend> open_gloo(const BackendSettings& settings, Interruption& interruption) {
  const milliseconds timeout = settings.timeout_seconds > 0 ? to_timeout(settings.timeout_seconds) : kNoTimeout;
  GlooNetwork network{*settings.store, open_device(settings), timeout};
  return std::make_unique<GlooBackend>(std::move(network), "gloo", settings.rank, settings.size, interruption);
}

}  // namespace hvd::detail
