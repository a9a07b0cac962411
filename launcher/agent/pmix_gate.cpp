// Keeps other users off the PMIx server's loopback port.
//
// PMIx believes the user id that a client states, and a client that connects and says nothing holds up all others. It
// offers its host no say over connections. So the agent defines accept(), which the library then calls in place of the
// C library's.
#include <sys/socket.h>

#include <cerrno>

#include "launcher/os/loopback.hpp"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address, socklen_t* size) {
  const int connection = ::accept4(listener, address, size, SOCK_CLOEXEC);
  if (connection < 0 || !hvdrun::is_from_a_stranger_on_loopback(connection)) return connection;
  ::close(connection);
  errno = EAGAIN;
  return -1;
}
