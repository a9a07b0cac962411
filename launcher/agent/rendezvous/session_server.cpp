#include "launcher/agent/rendezvous/session_server.hpp"

#include <fmt/core.h>

#include <vector>

#include "common/files.hpp"
#include "common/unix_socket.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {

struct SessionServer::Connection {
  Connection(SessionServer& server, UniqueFd socket)
      : fd(socket.get()),
        writer(
            server.agent_.loop, duplicate(socket.get()), [](std::size_t) {}, [] {}),
        reader(
            server.agent_.loop, std::move(socket),
            [this, &server](std::string_view bytes) { server.on_bytes(*this, bytes); },
            [this, &server] { server.on_closed(*this); }) {}

  void send(const protocol::ToWorker& message) { writer.write(share(protocol::frame_to_worker(message))); }
  void send_if_concerned(const wire::Departure& departure) {
    if (!departure.concerns(session)) return;
    send(protocol::PeerGone{departure.rank});
    for (const int other : departure.others) send(protocol::PeerGone{other});
  }
  bool waits_to_rejoin() const { return worker >= 0 && generation < 0 && !closed; }

  int fd;
  FdWriter writer;
  FdReader reader;
  protocol::FrameReader frames;
  int worker = -1;
  int generation = -1;  ///< Once it has been admitted.
  int rank = -1;
  int session = -1;
  bool is_in_run = false;
  bool wants_timeline = false;
  bool said_goodbye = false;
  bool closed = false;
  std::set<std::string> awaited;  ///< Keys and barriers.
};

SessionServer::SessionServer(const AgentContext& agent, LocalWorkers& local_workers, CommitStores& commits,
                             TraceRelay& traces)
    : agent_(agent), local_workers_(local_workers), commits_(commits), traces_(traces), listener_(listen_at(path_)) {
  watch_.when_readable([this] { accept(); });
}

SessionServer::~SessionServer() = default;

void SessionServer::begin_generation(protocol::Welcome welcome, const std::vector<int>& workers) {
  current_ = {std::move(welcome)};
  for (const int worker : workers) current_.sessions_opened[worker] = 0;
  for (Connection& connection : connections_) {
    if (connection.waits_to_rejoin() && current_.sessions_opened.contains(connection.worker)) {
      admit(connection, local_workers_.monitor(connection.worker).page_file());
    }
  }
}

void SessionServer::worker_exited(int worker) {
  const auto opened = current_.sessions_opened.find(worker);
  if (opened != current_.sessions_opened.end())
    agent_.send(wire::Departure{local_workers_.rank_of(worker), opened->second, true});
}

void SessionServer::refuse_stopping_workers() {
  for (Connection& connection : connections_) {
    if (connection.waits_to_rejoin() && !local_workers_.is_active(connection.worker)) {
      refuse(connection, "the job has no further place for this process");
    }
  }
}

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
      on_message(connection, protocol::decode_from_worker(*payload));
    }
  } catch (const protocol::ProtocolError& error) {
    refuse(connection, error.what());
  }
}

void SessionServer::on_message(Connection& connection, const protocol::FromWorker& message) {
  const bool opens = std::holds_alternative<protocol::Hello>(message) ||
                     std::holds_alternative<protocol::Rejoin>(message) ||
                     std::holds_alternative<protocol::WantsTimeline>(message);
  if (opens == (connection.worker >= 0)) throw protocol::ProtocolError("a message came out of turn");
  if (opens || is_current(connection)) std::visit([&](const auto& kind) { this->on(connection, kind); }, message);
}

void SessionServer::on_closed(Connection& connection) {
  if (is_current(connection) && !connection.said_goodbye) {
    agent_.send(wire::Departure{connection.rank, connection.session, false});
  }
  connection.closed = true;
  mailbox_.post([this] { connections_.remove_if([](const Connection& other) { return other.closed; }); });
}

void SessionServer::refuse(Connection& connection, const std::string& reason) {
  connection.send(protocol::Refusal{reason});
  on_closed(connection);
}

bool SessionServer::is_current(const Connection& connection) const {
  return !connection.closed && connection.generation == current_.welcome.generation;
}

void SessionServer::refuse_second_session(int worker) {
  for (Connection& other : connections_) {
    if (other.worker != worker || other.worker < 0 || other.closed) continue;
    // The other session may have ended without the agent having read that yet.
    other.reader.drain();
    if (other.closed || other.said_goodbye) continue;
    throw protocol::ProtocolError(
        fmt::format("process {} has this rank's session open, and a rank can have only one at a time",
                    peer_of(other.fd).value_or(ucred{}).pid));
  }
}

void SessionServer::on(Connection& connection, const protocol::Hello& hello) {
  if (hello.version != protocol::kWorkerProtocolVersion) {
    throw protocol::ProtocolError(fmt::format("libhvd speaks protocol {}, and the agent {}; use both from one install",
                                              hello.version, protocol::kWorkerProtocolVersion));
  }
  if (!current_.sessions_opened.contains(hello.worker)) {
    throw protocol::ProtocolError(
        fmt::format("{} is {}, which does not run on this host", protocol::kWorkerVariable, hello.worker));
  }
  refuse_second_session(hello.worker);
  connection.worker = hello.worker;
  traces_.open(hello.worker, connection.wants_timeline);
  commits_.begin_session(hello.worker);
  RankMonitor& monitor = local_workers_.monitor(hello.worker);
  monitor.open_page(peer_of(connection.fd).value_or(ucred{}).pid);
  admit(connection, monitor.page_file());
}

void SessionServer::on(Connection& connection, const protocol::Rejoin& rejoin) {
  refuse_second_session(rejoin.worker);
  connection.worker = std::max(rejoin.worker, 0);
  connection.is_in_run = true;
  const auto opened = current_.sessions_opened.find(rejoin.worker);
  if (opened == current_.sessions_opened.end() || !local_workers_.is_active(rejoin.worker)) {
    return refuse(connection, "the job has no further place for this process");
  }
  if (current_.over) return;
  if (opened->second == 0) return admit(connection, local_workers_.monitor(rejoin.worker).page_file());
  agent_.send(wire::Rejoining{local_workers_.rank_of(rejoin.worker), rejoin.planned});
}

void SessionServer::admit(Connection& connection, const UniqueFd& page) {
  protocol::Welcome welcome = current_.welcome;
  connection.generation = welcome.generation;
  connection.rank = local_workers_.rank_of(connection.worker);
  connection.session = current_.sessions_opened.at(connection.worker);
  ++current_.sessions_opened.at(connection.worker);
  welcome.rank = connection.rank;
  welcome.session = connection.session;
  welcome.interface = local_workers_.at(connection.worker).first_interface;
  welcome.had_elastic_run = commits_.had_elastic_run(connection.worker);
  welcome.has_checkpoints &= !welcome.had_elastic_run;
  const protocol::StoreFiles& store = commits_.files_for(connection.worker);
  // The frame's first byte carries the descriptors. If the worker has gone, that shows as the end of the connection.
  const std::string frame = protocol::frame_to_worker(welcome);
  std::vector descriptors = {page.get(), store[0].get(), store[1].get(), store[2].get(),
                             traces_.file_of(connection.worker)};
  std::erase(descriptors, -1);
  send_with_descriptors(connection.fd, frame.substr(0, 1), descriptors);
  connection.writer.write(share(frame.substr(1)));
  for (const wire::Departure& departure : current_.departures) connection.send_if_concerned(departure);
  if (connection.session != current_.sessions_announced) return;
  agent_.send(wire::SessionOpened{connection.session});
  ++current_.sessions_announced;
}

void SessionServer::on(Connection& /*connection*/, const protocol::StoreEntry& entry) { agent_.send(packed(entry)); }

void SessionServer::on(Connection& connection, const protocol::StoreQuery& query) {
  connection.awaited.insert(query.key);
  if (!current_.keys_asked.contains(query.key)) agent_.send(query);
  current_.keys_asked.insert(query.key);
}

void SessionServer::on(Connection& connection, const protocol::Barrier& barrier) {
  if (barrier.name.empty()) throw protocol::ProtocolError("a barrier has no name");
  connection.awaited.insert(barrier.name);
  std::set<int>& present = current_.barriers[barrier.name];
  present.insert(connection.worker);
  if (present.size() < current_.sessions_opened.size()) return;
  current_.barriers.erase(barrier.name);
  agent_.send(wire::FenceEnter{.name = barrier.name});
}

void SessionServer::on(Connection& connection, const protocol::EnteredElasticRun& run) {
  connection.is_in_run = true;
  commits_.entered_run(connection.worker);
  // A program that makes MPI calls of its own needs all its peers started anew with it.
  agent_.send(wire::WorkerEnteredElasticRun{
      connection.worker, local_workers_.at(connection.worker).is_inside_mpi ? protocol::EnteredElasticRun{} : run});
  if (current_.over) connection.send(*current_.over);
}

void SessionServer::on(Connection& connection, const protocol::WantsTimeline& /*wish*/) {
  connection.wants_timeline = true;
}

void SessionServer::on(Connection& connection, const protocol::FlushTimeline& /*flush*/) {
  traces_.flush(connection.worker);
}

void SessionServer::on(const Connection& connection, protocol::CommitQuery query) {
  query.worker = connection.worker;
  agent_.send(query);
}

void SessionServer::on(const Connection& connection, protocol::ChunkQuery query) {
  query.worker = connection.worker;
  agent_.send(query);
}

void SessionServer::pass_on(int worker, const protocol::ToWorker& answer) {
  for (Connection& connection : connections_) {
    if (is_current(connection) && connection.worker == worker) connection.send(answer);
  }
}

void SessionServer::on(Connection& connection, const protocol::Goodbye& /*goodbye*/) { connection.said_goodbye = true; }

void SessionServer::handle(const protocol::StoreEntry& entry) {
  current_.keys_asked.erase(entry.key);
  for (Connection& connection : connections_) {
    if (!is_current(connection) || !connection.awaited.contains(entry.key)) continue;
    connection.awaited.erase(entry.key);
    connection.send(entry);
  }
}

void SessionServer::handle(const wire::FenceDone& done) {
  if (done.name.ends_with(protocol::kSyncedBarrier)) commits_.drop_spares();
  for (Connection& connection : connections_) {
    if (!is_current(connection) || !connection.awaited.contains(done.name)) continue;
    connection.awaited.erase(done.name);
    if (done.name.ends_with(protocol::kFinishedBarrier)) connection.is_in_run = false;
    connection.send(protocol::Barrier{done.name});
  }
}

void SessionServer::handle(const wire::TraceCredit& credit) {
  for (Connection& connection : connections_) {
    if (is_current(connection) && connection.worker == credit.receipt_for) connection.send(protocol::FlushTimeline{});
  }
}

void SessionServer::handle(const wire::Departure& departure) {
  current_.departures.push_back(departure);
  for (Connection& connection : connections_) {
    if (is_current(connection)) connection.send_if_concerned(departure);
  }
}

void SessionServer::handle(const protocol::HostsUpdated& due) {
  for (Connection& connection : connections_) {
    if (is_current(connection)) connection.send(due);
  }
}

void SessionServer::handle(const protocol::GenerationOver& over) {
  current_.over = over;
  // Any other program is being stopped, and may still need its peers to save a checkpoint.
  for (Connection& connection : connections_) {
    if (is_current(connection) && connection.is_in_run) connection.send(over);
  }
}

}  // namespace hvdrun
