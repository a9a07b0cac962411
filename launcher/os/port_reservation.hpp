#pragma once

#include <cstdint>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// A free TCP port for a worker that binds it seconds later. A socket that held it would be in that worker's way. So it
/// lies below the kernel's ephemeral ports, if there is room, and other reservations avoid it while this one lives.
class PortReservation {
 public:
  PortReservation();
  std::uint16_t port() const { return port_; }

 private:
  UniqueFd lock_;
  std::uint16_t port_ = 0;
};

}  // namespace hvdrun
