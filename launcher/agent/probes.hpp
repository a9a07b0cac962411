// The probe, the only service of hvdrun's own on a network address. It is closed once the driver has tested the paths.
//
// The caller sends the first half of the job's secret. The agent answers with the second half and its host index,
// which proves who answered, and says nothing to anyone else.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "launcher/os/event_loop.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

class Probes : NonMovable {
 public:
  /// Listens on every address, on a port that the kernel picks. Throws std::runtime_error.
  Probes(EventLoop& loop, const std::string& secret, int own_host, std::function<void(wire::ProbeResult)> on_result);
  ~Probes();

  std::uint16_t port() const;
  /// Tries the targets in parallel. Each gets a result.
  void run(const wire::Probe& probe);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace hvdrun
