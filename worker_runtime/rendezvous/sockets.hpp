#pragma once

#include <netdb.h>

#include <string>

#include "common/handles.hpp"

namespace hvd::detail {

using AddressList = common::CHandle<addrinfo, ::freeaddrinfo>;

/// For TCP. Throws Error, naming the host.
AddressList resolve(const std::string& host, int port);

/// The numeric address of a socket's own end.
std::string local_address(int socket);
bool is_loopback(const std::string& address);

/// This host's address on the route to another. It sends nothing. Throws Error.
std::string address_toward(const std::string& host);

}  // namespace hvd::detail
