// The probe, the only service of hvdrun's own on a network address. It is closed once the driver has tested the paths.
//
// The caller sends the first half of the job's secret. The agent answers with the second half and its host index,
// which proves who answered, and says nothing to anyone else. Under --measure, the connection can then go on with a
// test of its speed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "launcher/agent/context.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

class Probes : NonMovable {
 public:
  /// Listens on every address, on a port that the kernel picks. Throws std::runtime_error.
  Probes(EventLoop& loop, const wire::JobSetup& job, int own_host, SendToDriver send);
  ~Probes();

  std::uint16_t port() const;
  /// Tries the targets in parallel. Each gets a result.
  void run(const wire::Probe& probe);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace hvdrun
