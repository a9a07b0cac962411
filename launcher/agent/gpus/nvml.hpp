// NVIDIA's management library, which comes with the GPU driver and is loaded at run time.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"
#include "launcher/wire/samples.hpp"

namespace hvdrun {

/// Any call can take seconds, or hang on a broken GPU, so none belongs on an event loop. For one thread at a time.
class Nvml : NonMovable {
 public:
  /// Throws std::runtime_error if the library does not load, or finds no driver.
  Nvml();
  ~Nvml();

  /// All of the host's GPUs, whatever CUDA_VISIBLE_DEVICES says.
  std::vector<wire::GpuStatus> read();
  /// Returns early, with true, at an Xid error. NVML has no count of those from before it was loaded.
  bool wait_for_xid(std::chrono::milliseconds limit);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace hvdrun
