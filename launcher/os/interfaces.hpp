#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "launcher/base/interface_address.hpp"

namespace hvdrun {

/// The addresses of the interfaces that are up and have a link, loopback included, IPv6 link-local ones not.
std::vector<InterfaceAddress> list_interface_addresses();

/// The numeric address, without the port.
std::string numeric_address(const sockaddr& address);

}  // namespace hvdrun
