// Keeps other users off the PMIx server's loopback port, and a rank's second MPI process too.
//
// PMIx believes the user id that a client states, and a client that connects and sends nothing blocks all others. It
// has no callback for connections. So the agent's executable exports an accept(), which the library then calls in place
// of the C library's. A plug-in could not: it comes after the C library in the search order.
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "common/thread_id.hpp"
#include "launcher/agent/rendezvous/mpi_service.hpp"
#include "launcher/os/loopback.hpp"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address, socklen_t* size) {
  hvdrun::UniqueFd connection(::accept4(listener, address, size, SOCK_CLOEXEC));
  hvdrun::PmixServer* server = hvdrun::MpiService::pmix_server();
  const bool is_event_loop = hvd::common::thread_id() == ::getpid();
  if (!connection || is_event_loop || server == nullptr) return connection.release();

  const hvdrun::Peer peer = hvdrun::identify_peer(connection.get());
  connection = peer.is_allowed ? server->admit(std::move(connection), peer.inode) : hvdrun::UniqueFd();
  if (!connection) errno = EAGAIN;
  return connection.release();
}
