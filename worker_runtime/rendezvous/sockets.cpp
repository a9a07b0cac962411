#include "worker_runtime/rendezvous/sockets.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <hvd/error.hpp>

#include "common/text.hpp"

namespace hvd::detail {

AddressList resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first);
  if (error != 0) throw Error(fmt::format("cannot resolve {}: {}", common::quote(host), ::gai_strerror(error)));
  return AddressList(first);
}

std::string local_address(int socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &length);
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(reinterpret_cast<sockaddr*>(&address), length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::string address_toward(const std::string& host) {
  constexpr int kAnyPort = 9;
  const AddressList addresses = resolve(host, kAnyPort);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    const common::UniqueFd socket(::socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0) return local_address(socket.get());
  }
  throw Error(fmt::format("there is no route to {}", common::quote(host)));
}

}  // namespace hvd::detail
