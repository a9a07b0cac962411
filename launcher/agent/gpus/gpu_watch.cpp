#include "launcher/agent/gpus/gpu_watch.hpp"

#include <thread>

#include "launcher/agent/gpus/nvml.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::milliseconds kGpuReadInterval{2000};
/// A broken GPU can report thousands of errors a second, so there is a pause after each.
constexpr std::chrono::milliseconds kPauseAfterXid{100};

}  // namespace

GpuWatch::GpuWatch(EventLoop& loop, Callback on_xid) : on_xid_(std::move(on_xid)), mailbox_(loop) {
  mailbox_.offload([this, to_loop = mailbox_.sender(), lifetime = std::weak_ptr(lifetime_)]() -> Callback {
    std::optional<Nvml> nvml;
    try {
      nvml.emplace();
    } catch (const std::runtime_error&) {
      return [] {};
    }
    for (bool has_xid = false; !lifetime.expired(); has_xid = nvml->wait_for_xid(kGpuReadInterval)) {
      to_loop.post([this, has_xid, gpus = nvml->read()] {
        latest_ = gpus;
        if (has_xid) on_xid_();
      });
      if (has_xid) std::this_thread::sleep_for(kPauseAfterXid);
    }
    return [] {};
  });
}

}  // namespace hvdrun
