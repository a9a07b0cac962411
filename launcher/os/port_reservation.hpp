#pragma once

#include <cstdint>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Holds a free TCP port, without listening, so that nothing else takes it.
class PortReservation {
 public:
  PortReservation();
  std::uint16_t port() const { return port_; }

 private:
  UniqueFd socket_;
  std::uint16_t port_ = 0;
};

}  // namespace hvdrun
