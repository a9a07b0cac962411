#include "worker_runtime/backends/gloo/gloo_backend.hpp"

#include <fmt/core.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/types.h>

#include <algorithm>
#include <hvd/error.hpp>

#include "worker_runtime/backends/gloo/interruptible_device.hpp"
#include "worker_runtime/backends/sigpipe_shield.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kForEver = std::chrono::hours(24 * 365);
/// Past the prefixes that Gloo's own collectives use.
constexpr std::uint8_t kMeetingSlotPrefix = 0x40;

/// What a session's groups share.
struct GlooNetwork {
  KeyValueStore& store;
  std::shared_ptr<gloo::transport::Device> device;
  milliseconds timeout;
};

class StoreFront : public gloo::rendezvous::Store {
 public:
  StoreFront(const GlooNetwork& network, std::string prefix, Interruption& interruption)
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

/// Gloo refuses a null pointer even for no bytes, and never writes to an input.
std::uint8_t* address_of(ConstBytes bytes) {
  static std::uint8_t nothing;
  return bytes.empty() ? &nothing : reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(bytes.data()));
}

class GlooBackend : public Backend {
 public:
  GlooBackend(GlooNetwork network, std::string name, int rank, int size, Interruption& interruption)
      : Backend(rank, size), network_(std::move(network)), name_(std::move(name)), interruption_(interruption) {
    guarded([&] {
      auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
      context->setTimeout(network_.timeout);
      StoreFront store(network_, name_ + "/", interruption_);
      const auto front = std::make_shared<InterruptibleDevice>(network_.device, interruption_);
      std::shared_ptr<gloo::transport::Device> device = front;
      context->connectFullMesh(store, device);
      front->connecting_is_over();
      context_ = std::move(context);
    });
  }

  void allreduce(Bytes data, Reduction reduction) override {
    if (data.empty()) return;
    guarded([&] {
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
    // In pieces, so that the time limit is on progress and not on the whole of a large buffer.
    constexpr std::size_t kPieceBytes = std::size_t{16} << 20;
    in_pieces(data, kPieceBytes, [&](Bytes piece) {
      guarded([&] {
        gloo::BroadcastOptions options(context_);
        options.setOutput(address_of(piece), piece.size());
        options.setRoot(root);
        gloo::broadcast(options);
      });
    });
  }

  void allgather(Bytes data, Sizes blocks) override {
    if (data.empty()) return;
    guarded([&] {
      gloo::AllgathervOptions options(context_);
      options.setOutput(address_of(data), std::vector<std::size_t>(blocks.begin(), blocks.end()));
      gloo::allgatherv(options);
    });
  }

  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override {
    guarded([&] {
      gloo::AlltoallvOptions options(context_);
      options.setInput(address_of(input), std::vector<std::int64_t>(sent.begin(), sent.end()));
      options.setOutput(address_of(output), std::vector<std::int64_t>(received.begin(), received.end()));
      gloo::alltoallv(options);
    });
  }

  std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) override {
    const int number = subgroups_++;
    if (ranks.empty()) return nullptr;
    if (ranks.size() == 1) return make_solo_backend();
    const auto own = static_cast<int>(std::find(ranks.begin(), ranks.end(), rank()) - ranks.begin());
    return std::make_unique<GlooBackend>(network_, fmt::format("{}/{}.{}", name_, number, ranks.front()), own,
                                         static_cast<int>(ranks.size()), interruption);
  }

 private:
  void pass_on(std::vector<std::uint64_t>& words, int to, int from) override {
    incoming_.resize(words.size());
    guarded([&] {
      const std::size_t bytes = words.size() * sizeof(std::uint64_t);
      const auto in = context_->createUnboundBuffer(incoming_.data(), bytes);
      const auto out = context_->createUnboundBuffer(words.data(), bytes);
      const std::uint64_t slot = gloo::Slot::build(kMeetingSlotPrefix, 0);
      in->recv(from, slot);
      out->send(to, slot);
      in->waitRecv(kForEver);
      out->waitSend(kForEver);
    });
    words.swap(incoming_);
  }

  template <class Call>
  void guarded(const Call& call) {
    const SigpipeShield shield;
    try {
      call();
    } catch (const gloo::IoException& error) {
      explain(error.what());
    } catch (const gloo::Exception& error) {
      throw Error(fmt::format("Gloo failed: {}", error.what()));
    } catch (const gloo::EnforceNotMet& error) {
      // Gloo also asserts on what it finds of a connection that a dying peer has just reset.
      interruption_.wait_for(milliseconds(500));
      interruption_.check();
      throw Error(fmt::format("Gloo failed: {}", error.what()));
    }
  }

  [[noreturn]] void explain(std::string_view text) {
    if (text.find("imed out") != std::string_view::npos || text.find("timeout") != std::string_view::npos) {
      throw PeerLostError(fmt::format("a peer did not answer within {} s (--gloo-timeout-seconds): {}",
                                      std::chrono::duration<double>(network_.timeout).count(), text));
    }
    // The launcher's word names the rank. And if that rank has failed, its failure should be the first on record.
    interruption_.wait_for(std::chrono::seconds(3));
    interruption_.check();
    throw PeerLostError(fmt::format("the connection to a peer was lost: {}", text));
  }

  GlooNetwork network_;
  std::string name_;
  Interruption& interruption_;
  std::vector<std::uint64_t> incoming_;
  std::shared_ptr<gloo::Context> context_;
  int subgroups_ = 0;
};

std::shared_ptr<gloo::transport::Device> open_device(const GlooSettings& settings) {
  gloo::transport::tcp::attr where;
  where.iface = settings.interface;
  if (settings.interface.empty()) where.hostname = settings.address;
  const SigpipeShield shield;
  try {
    // The device's thread can preempt its caller, which makes a small allreduce take 4 ms in place of 0.4 ms on a busy
    // core. SCHED_BATCH would prevent that, but makes large transfers 2.5 times slower.
    return gloo::transport::tcp::CreateDevice(where);
  } catch (const std::exception& error) {
    throw Error(fmt::format("Gloo cannot listen on {}{}: {}", where.iface, where.hostname, error.what()));
  }
}

}  // namespace

std::unique_ptr<Backend> open_gloo_world(const GlooSettings& settings, KeyValueStore& store,
                                         Interruption& interruption) {
  if (settings.size == 1) return make_solo_backend();
  const auto timeout = std::chrono::ceil<milliseconds>(std::chrono::duration<double>(settings.timeout_seconds));
  GlooNetwork network{store, open_device(settings), timeout.count() > 0 ? std::min(timeout, kForEver) : kForEver};
  return std::make_unique<GlooBackend>(std::move(network), "gloo", settings.rank, settings.size, interruption);
}

}  // namespace hvd::detail
