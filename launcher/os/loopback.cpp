#include "launcher/os/loopback.hpp"

#include <fmt/core.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxTcpTableBytes = std::size_t{64} << 20;

sockaddr_in loopback_address(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/// The open socket that is connected from `peer` to a port of 127.0.0.1. A closed one would show as root's.
std::optional<SocketOwner> find_socket(const sockaddr_in& peer, std::uint16_t own_port) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{{.nlmsg_len = sizeof question, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
             {.sdiag_family = AF_INET,
              .sdiag_protocol = IPPROTO_TCP,
              .idiag_states = ~0U,
              .id = {peer.sin_port,
                     htons(own_port),
                     {peer.sin_addr.s_addr},
                     {htonl(INADDR_LOOPBACK)},
                     0,
                     {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (kernel && ::send(kernel.get(), &question, sizeof question, 0) > 0 &&
      ::recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
      answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY) {
    if (answer.body.idiag_state != TCP_ESTABLISHED) return std::nullopt;
    return SocketOwner{answer.body.idiag_uid, answer.body.idiag_inode};
  }
  // Sandboxes such as gVisor have no sock_diag. Linux takes milliseconds to list the table, even an empty one, which
  // is too slow for every connection.
  if (peer.sin_addr.s_addr != htonl(INADDR_LOOPBACK)) return std::nullopt;
  const std::string table = try_read_file("/proc/net/tcp", kMaxTcpTableBytes).value_or("");
  return owner_in_tcp_table(table, ntohs(peer.sin_port), own_port);
}

}  // namespace

LoopbackListener::LoopbackListener() : socket(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = loopback_address(0);
  socklen_t size = sizeof address;
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno("cannot listen on 127.0.0.1");
  }
  port = ntohs(address.sin_port);
}

std::optional<SocketOwner> owner_in_tcp_table(std::string_view table, std::uint16_t from, std::uint16_t to) {
  const std::size_t at =
      table.find(fmt::format(": {0:08X}:{1:04X} {0:08X}:{2:04X} 01 ", htonl(INADDR_LOOPBACK), from, to));
  if (at == std::string_view::npos) return std::nullopt;
  const auto columns = split_words(table.substr(at, table.find('\n', at) - at));
  const auto user = columns.size() > 9 ? parse_number<uid_t>(columns[7]) : std::nullopt;
  if (!user) return std::nullopt;
  return SocketOwner{*user, parse_number<ino_t>(columns[9]).value_or(0)};
}

Peer identify_peer(int connection) {
  sockaddr_in own{};
  sockaddr_in peer{};
  socklen_t size = sizeof own;
  if (::getsockname(connection, reinterpret_cast<sockaddr*>(&own), &size) != 0) return {};
  if (::getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return {};
  const std::optional<SocketOwner> owner = find_socket(peer, ntohs(own.sin_port));
  return owner ? Peer{owner->user == ::geteuid(), owner->inode} : Peer{};
}

struct LoopbackServer::Connection {
  Connection(LoopbackServer& server, UniqueFd socket, std::optional<ino_t> peer_inode)
      : client(server.last_client_),
        inode(peer_inode),
        writer(
            server.loop_, duplicate(socket.get()), [&server](std::size_t) { server.drop_finished(); },
            [this, &server] { hang_up(server); }),
        reader(
            server.loop_, std::move(socket),
            [this, &server](std::string_view bytes) {
              if (!is_closed) server.listener_.received(client, bytes);
            },
            [this, &server] { hang_up(server); }) {}

  void hang_up(LoopbackServer& server) {
    has_hung_up = true;
    if (!is_closed) server.mailbox_.post([&server, gone = client] { server.listener_.closed(gone); });
    is_closed = true;
    server.drop_finished();
  }

  Client client;
  std::optional<ino_t> inode;
  bool is_closed = false;
  bool has_hung_up = false;
  FdWriter writer;
  FdReader reader;
};

LoopbackServer::LoopbackServer(EventLoop& loop, std::size_t max_clients, Listener listener)
    : loop_(loop),
      max_clients_(max_clients),
      listener_(std::move(listener)),
      watch_(loop, listening_.socket.get()),
      mailbox_(loop) {
  watch_.when_readable([this] { accept(); });
}

LoopbackServer::~LoopbackServer() = default;

void LoopbackServer::accept() {
  UniqueFd socket(::accept4(listening_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && (errno == EMFILE || errno == ENFILE)) throw_errno("cannot accept a worker's connection");
  const Peer peer = socket && connections_.size() < max_clients_ ? identify_peer(socket.get()) : Peer{};
  if (peer.is_allowed) {
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ++last_client_;
    connections_.emplace_back(*this, std::move(socket), peer.inode);
  }
  watch_.when_readable([this] { accept(); });
}

LoopbackServer::Connection* LoopbackServer::find(Client client) {
  const auto found = std::ranges::find(connections_, client, &Connection::client);
  return found != connections_.end() && !found->is_closed ? &*found : nullptr;
}

void LoopbackServer::send(Client client, std::string bytes) {
  if (Connection* connection = find(client)) connection->writer.write(share(std::move(bytes)));
}

std::optional<ino_t> LoopbackServer::inode_of(Client client) {
  const Connection* connection = find(client);
  return connection != nullptr ? connection->inode : std::nullopt;
}

void LoopbackServer::close(Client client) {
  if (Connection* connection = find(client)) connection->is_closed = true;
  drop_finished();
}

void LoopbackServer::drop_finished() {
  mailbox_.post([this] {
    connections_.remove_if(
        [](const Connection& one) { return one.has_hung_up || (one.is_closed && one.writer.idle()); });
  });
}

void send_to_loopback(std::uint16_t port, std::string_view bytes) {
  const UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{.tv_sec = 1};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof limit);
  const sockaddr_in address = loopback_address(port);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return;
  ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  // An answer that is left unread would reset the connection, which the other side may complain of.
  std::array<char, 4096> answer{};
  ::recv(socket.get(), answer.data(), answer.size(), MSG_WAITALL);
}

}  // namespace hvdrun
