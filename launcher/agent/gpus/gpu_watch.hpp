#pragma once

#include <memory>
#include <vector>

#include "launcher/os/event_loop.hpp"
#include "launcher/wire/samples.hpp"

namespace hvdrun {

/// Reads the host's GPUs every few seconds, on a thread of its own. Without NVML there are none.
class GpuWatch : NonMovable {
 public:
  /// `on_xid` is called as soon as latest() shows a new Xid error.
  GpuWatch(EventLoop& loop, Callback on_xid);

  const std::vector<wire::GpuStatus>& latest() const { return latest_; }

 private:
  Callback on_xid_;
  std::vector<wire::GpuStatus> latest_;
  Mailbox mailbox_;
  std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();  ///< The thread ends when this has gone.
};

}  // namespace hvdrun
