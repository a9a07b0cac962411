#pragma once

#include <gloo/transport/device.h>

#include <memory>

#include "worker_runtime/backends/interruption.hpp"

namespace hvd::detail {

/// Wraps a TCP device, to make contexts whose waits throw once the interruption is
/// raised.
///
/// Gloo has no such call. Closing its connections wakes no transfer, and shutting their sockets down does not wake a
/// buffer that is half received. So each buffer is wrapped, and its own wait is aborted.
///
/// The interruption must outlive the context.
class InterruptibleDevice : public gloo::transport::Device {
 public:
  InterruptibleDevice(std::shared_ptr<gloo::transport::Device> tcp, Interruption& interruption)
      : tcp_(std::move(tcp)), interruption_(interruption) {}

  std::string str() const override { return tcp_->str(); }
  const std::string& getPCIBusID() const override { return tcp_->getPCIBusID(); }
  std::shared_ptr<gloo::transport::Context> createContext(int rank, int size) override;

 private:
  std::shared_ptr<gloo::transport::Device> tcp_;
  Interruption& interruption_;
};

}  // namespace hvd::detail
