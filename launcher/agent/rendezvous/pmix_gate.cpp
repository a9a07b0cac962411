// Has the PMIx server use the agent's listener, which the ranks can be told of before the server runs. Keeps other
// users off it, and a rank's second MPI process too.
//
// PMIx believes the user id that a client states, and a client that connects and sends nothing blocks all others. It
// takes no socket from its host, and has no callback for connections. So the agent's executable exports a listen() and
// an accept(), which the library then calls in place of the C library's. A plug-in could not: it comes after the C
// library in the search order.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "common/thread_id.hpp"
#include "launcher/agent/rendezvous/pmix_service.hpp"
#include "launcher/os/loopback.hpp"

namespace {

/// Null on the event loop, whose calls are the agent's own.
hvdrun::PmixServer* calling_server() {
  return hvd::common::thread_id() == ::getpid() ? nullptr : hvdrun::PmixService::server();
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int listen(int socket, int backlog) noexcept {
  hvdrun::PmixServer* server = calling_server();
  if (server != nullptr && server->substitute_listener(socket)) return 0;
  return static_cast<int>(::syscall(SYS_listen, socket, backlog));
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address, socklen_t* size) {
  hvdrun::PmixServer* server = calling_server();
  if (server != nullptr && !server->has_job()) {
    // It cannot wait: from PMIx 5 on, this is the thread that registers the job.
    std::this_thread::yield();
    errno = EAGAIN;
    return -1;
  }
  hvdrun::UniqueFd connection(::accept4(listener, address, size, SOCK_CLOEXEC));
  if (!connection || server == nullptr) return connection.release();

  const hvdrun::Peer peer = hvdrun::identify_peer(connection.get());
  connection = peer.is_allowed ? server->admit(std::move(connection), peer.inode) : hvdrun::UniqueFd();
  if (!connection) errno = EAGAIN;
  return connection.release();
}
