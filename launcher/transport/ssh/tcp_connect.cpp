#include "launcher/transport/ssh/tcp_connect.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <cerrno>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

/// Short, because a fresh attempt finds a host that has just come up sooner than the kernel's back-off would.
constexpr std::chrono::milliseconds kConnectTimeout{4000};

struct AddressList {
  CHandle<addrinfo, ::freeaddrinfo> first;
  int error = 0;
};

AddressList look_up(const std::string& name, int port, int family, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = ::getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &first);
  return {CHandle<addrinfo, ::freeaddrinfo>(first), error};
}

/// Returns 0 or an errno value.
int connect_to(const std::string& address, int port, std::chrono::milliseconds timeout, int cancel_fd,
               UniqueFd& socket) {
  const auto target = look_up(address, port, AF_UNSPEC, AI_NUMERICHOST).first;
  if (!target) return EINVAL;
  socket.reset(::socket(target->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return errno;
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  // A message for all hosts then waits in the driver's one copy, and not in every socket's buffer.
  const int max_unsent_bytes = 64 << 10;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &max_unsent_bytes, sizeof max_unsent_bytes);
  if (::connect(socket.get(), target->ai_addr, target->ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!wait_or_cancel(socket.get(), POLLOUT, cancel_fd, timeout)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

Resolution resolve(const std::string& name, const std::string& family) {
  const AddressList list = look_up(name, 0, family == "inet" ? AF_INET : family == "inet6" ? AF_INET6 : AF_UNSPEC, 0);
  Resolution resolution{.error = ::gai_strerror(list.error)};
  for (const addrinfo* entry = list.first.get(); entry != nullptr; entry = entry->ai_next) {
    resolution.addresses.push_back(numeric_address(*entry->ai_addr));
  }
  return resolution;
}

std::optional<std::string> normal_address(const std::string& text) {
  const auto found = look_up(text, 0, AF_UNSPEC, AI_NUMERICHOST).first;
  return found ? std::optional(numeric_address(*found->ai_addr)) : std::nullopt;
}

bool wait_or_cancel(int fd, short events, int cancel_fd, std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> waits = {{{fd, events, 0}, {cancel_fd, POLLIN, 0}}};
  while (::poll(waits.data(), waits.size(), static_cast<int>(timeout.count())) < 0 && errno == EINTR) {
  }
  if (waits[1].revents != 0) throw LoginError("cancelled");
  return waits[0].revents != 0;
}

UniqueFd tcp_connect(const std::vector<std::string>& addresses, int port, int cancel_fd) {
  std::vector<std::string> failures;
  for (const std::string& address : addresses) {
    UniqueFd socket;
    const auto timeout = &address == &addresses.back() ? kConnectTimeout : kConnectTimeout / 3;
    const int error = connect_to(address, port, timeout, cancel_fd, socket);
    if (error == 0) return socket;
    failures.push_back(fmt::format("cannot connect to {} port {}: {}", address, port, lower_case(error_text(error))));
  }
  throw LoginError(join(failures, "; "), true);
}

}  // namespace hvdrun
