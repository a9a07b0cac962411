// TCP on 127.0.0.1, for clients that cannot use a Unix socket.
#pragma once

#include <cstdint>
#include <list>
#include <optional>

#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// A non-blocking socket that listens on a free port. Throws std::system_error.
struct LoopbackListener {
  LoopbackListener();

  UniqueFd socket;
  std::uint16_t port = 0;
};

/// Serves only this process's user: a connection from another is closed unread.
class LoopbackServer : NonMovable {
 public:
  using Client = std::uint64_t;

  /// Neither may destroy the server. `closed` is for clients that hang up.
  struct Listener {
    std::function<void(Client, std::string_view bytes)> received;
    std::function<void(Client)> closed;
  };

  /// Further clients than `max_clients` are refused. Throws std::system_error.
  LoopbackServer(EventLoop& loop, std::size_t max_clients, Listener listener);
  ~LoopbackServer();

  std::uint16_t port() const { return listening_.port; }
  /// These do nothing for a client that has gone.
  void send(Client client, std::string bytes);
  /// Once all has been sent.
  void close(Client client);
  /// Of the client's own socket.
  std::optional<ino_t> inode_of(Client client);

 private:
  struct Connection;

  void accept();
  Connection* find(Client client);
  void drop_finished();

  EventLoop& loop_;
  std::size_t max_clients_;
  Listener listener_;
  LoopbackListener listening_;
  FdWatch watch_;
  Mailbox mailbox_;
  Client last_client_ = 0;
  std::list<Connection> connections_;
};

/// The other end of an accepted connection.
struct Peer {
  bool is_allowed = false;     ///< It is this process's user.
  std::optional<ino_t> inode;  ///< Of its socket.
};

Peer identify_peer(int connection);

/// Sends a few bytes to a port, and drops the answer. Failures are ignored. Blocks for up to a few seconds.
void send_to_loopback(std::uint16_t port, std::string_view bytes);

struct SocketOwner {
  uid_t user = 0;
  ino_t inode = 0;
};

/// Looks in the text of /proc/net/tcp for the open socket that is connected from one port of 127.0.0.1 to another.
std::optional<SocketOwner> owner_in_tcp_table(std::string_view table, std::uint16_t from, std::uint16_t to);

}  // namespace hvdrun
