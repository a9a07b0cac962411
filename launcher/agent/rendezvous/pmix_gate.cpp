// Keeps other users off the PMIx server's loopback port, and a rank's second MPI process too.
//
// PMIx believes the user id that a client states, and a client that connects and says nothing holds up all others. It
// offers its host no say over connections. So the agent defines accept(), which the library then calls in place of the
// C library's.
#include <sys/socket.h>

#include <cerrno>

#include "launcher/agent/rendezvous/pmix_server.hpp"
#include "launcher/os/loopback.hpp"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address, socklen_t* size) {
  hvdrun::UniqueFd connection(::accept4(listener, address, size, SOCK_CLOEXEC));
  if (!connection) return -1;
  if (hvdrun::is_from_a_stranger_on_loopback(connection.get())) connection.reset();
  if (connection) connection = hvdrun::PmixServer::admit(std::move(connection));
  if (connection) return connection.release();
  errno = EAGAIN;
  return -1;
}
