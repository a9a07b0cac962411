#include "launcher/os/port_reservation.hpp"

#include <netinet/in.h>

#include "common/files.hpp"

namespace hvdrun {

PortReservation::PortReservation() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (!socket_ || ::bind(socket_.get(), generic, size) != 0 || ::getsockname(socket_.get(), generic, &size) != 0) {
    throw_errno("cannot find a free TCP port");
  }
  port_ = ntohs(address.sin_port);
}

}  // namespace hvdrun
