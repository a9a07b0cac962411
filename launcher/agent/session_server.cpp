#include "launcher/agent/session_server.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>

#include "common/files.hpp"
#include "common/unix_socket.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {
namespace {

UniqueFd duplicate(const UniqueFd& fd) {
  UniqueFd copy(::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot duplicate a socket");
  return copy;
}

}  // namespace

struct SessionServer::Connection {
  Connection(SessionServer& server, UniqueFd socket)
      : fd(socket.get()),
        writer(
            server.loop_, duplicate(socket), [](std::size_t) {}, [] {}),
        reader(
            server.loop_, std::move(socket), [this, &server](std::string_view bytes) { server.on_bytes(*this, bytes); },
            [this, &server] { server.on_closed(*this); }) {}

  void tell(const protocol::ToWorker& message) { writer.write(share(protocol::frame_to_worker(message))); }
  void tell_if_concerned(const wire::Departure& departure) {
    if (session >= 0 && departure.concerns(session)) tell(protocol::PeerGone{departure.rank});
  }

  int fd;
  FdWriter writer;
  FdReader reader;
  protocol::FrameReader frames;
  int rank = -1;
  int session = -1;
  bool said_goodbye = false;
  bool closed = false;
  std::set<std::string> awaited;  ///< Keys and meetings.
};

SessionServer::SessionServer(EventLoop& loop, const std::string& folder, protocol::Welcome welcome, int first_rank,
                             int ranks, SendToDriver send, OpenPage open_page)
    : loop_(loop),
      path_(folder + "/agent.socket"),
      welcome_(std::move(welcome)),
      send_(std::move(send)),
      open_page_(std::move(open_page)),
      listener_(listen_at(path_)),
      watch_(loop, listener_.get()),
      mailbox_(loop) {
  for (int rank = first_rank; rank < first_rank + ranks; ++rank) sessions_opened_[rank] = 0;
  watch_.when_readable([this] { accept(); });
}

SessionServer::~SessionServer() = default;

void SessionServer::accept() {
  UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
    throw_errno("cannot accept a worker's connection");
  if (socket) connections_.emplace_back(*this, std::move(socket));
  watch_.when_readable([this] { accept(); });
}

void SessionServer::on_bytes(Connection& connection, std::string_view bytes) {
  try {
    connection.frames.feed(bytes);
    while (const auto payload = connection.closed ? std::nullopt : connection.frames.next()) {
      const protocol::FromWorker message = protocol::decode_from_worker(*payload);
      if (std::holds_alternative<protocol::Hello>(message) == (connection.session >= 0)) {
        throw protocol::ProtocolError("a message came out of turn");
      }
      std::visit([&](const auto& kind) { this->on(connection, kind); }, message);
    }
  } catch (const protocol::ProtocolError& error) {
    connection.tell(protocol::Refusal{error.what()});
    on_closed(connection);
  }
}

void SessionServer::on_closed(Connection& connection) {
  if (std::exchange(connection.closed, true)) return;
  if (connection.session >= 0 && !connection.said_goodbye)
    send_(wire::Departure{connection.rank, connection.session, false});
  mailbox_.post([this] { connections_.remove_if([](const Connection& other) { return other.closed; }); });
}

void SessionServer::on(Connection& connection, const protocol::Hello& hello) {
  if (hello.version != protocol::kWorkerProtocolVersion) {
    throw protocol::ProtocolError(fmt::format("libhvd speaks protocol {}, and the agent {}; use both from one install",
                                              hello.version, protocol::kWorkerProtocolVersion));
  }
  const auto opened = sessions_opened_.find(hello.rank);
  if (opened == sessions_opened_.end()) {
    throw protocol::ProtocolError(fmt::format("HOROVOD_RANK is {}, which does not run on this host", hello.rank));
  }
  connection.rank = hello.rank;
  connection.session = welcome_.session = opened->second++;
  const UniqueFd page = open_page_(hello.rank, peer_of(connection.fd).value_or(ucred{}).pid);
  // Its first byte takes the descriptor along. If the worker has gone, that shows as the end of the connection.
  const std::string frame = protocol::frame_to_worker(welcome_);
  send_with_descriptors(connection.fd, frame.substr(0, 1), std::array{page.get()});
  connection.writer.write(share(frame.substr(1)));
  for (const wire::Departure& departure : departures_) connection.tell_if_concerned(departure);
  if (connection.session == sessions_announced_) send_(wire::SessionOpened{sessions_announced_++});
}

void SessionServer::on(Connection& /*connection*/, const protocol::StoreEntry& entry) { send_(entry); }

void SessionServer::on(Connection& connection, const protocol::StoreQuery& query) {
  connection.awaited.insert(query.key);
  if (keys_asked_.insert(query.key).second) send_(query);
}

void SessionServer::on(Connection& connection, const protocol::Meeting& meeting) {
  if (meeting.name.empty()) throw protocol::ProtocolError("a meeting has no name");
  connection.awaited.insert(meeting.name);
  std::set<int>& present = meetings_[meeting.name];
  present.insert(connection.rank);
  if (present.size() < sessions_opened_.size()) return;
  meetings_.erase(meeting.name);
  send_(wire::FenceEnter{.name = meeting.name});
}

void SessionServer::on(Connection& connection, const protocol::Goodbye& /*goodbye*/) { connection.said_goodbye = true; }

void SessionServer::rank_exited(int rank) { send_(wire::Departure{rank, sessions_opened_.at(rank), true}); }

void SessionServer::handle(const protocol::StoreEntry& entry) {
  keys_asked_.erase(entry.key);
  for (Connection& connection : connections_) {
    if (connection.awaited.erase(entry.key) > 0) connection.tell(entry);
  }
}

void SessionServer::handle(const wire::FenceDone& done) {
  for (Connection& connection : connections_) {
    if (connection.awaited.erase(done.name) > 0) connection.tell(protocol::Meeting{done.name});
  }
}

void SessionServer::handle(const wire::Departure& departure) {
  departures_.push_back(departure);
  for (Connection& connection : connections_) connection.tell_if_concerned(departure);
}

}  // namespace hvdrun
