#include "launcher/agent/python/hook_server.hpp"

#include <sys/socket.h>

#include <memory>
#include <system_error>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/agent/python/python_worker.hpp"
#include "launcher/os/fd_streams.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun {

struct HookServer::Connection {
  Connection(HookServer& server, UniqueFd socket)
      : fd(socket.get()),
        reader(
            server.agent_.loop, std::move(socket),
            [this, &server](std::string_view bytes) { server.on_bytes(*this, bytes); },
            [this, &server] { server.close(*this); }) {}

  void answer(int first_rank) {
    awaits_answer = false;
    const std::string bytes = protocol::encode(first_rank);
    ::send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  int fd;
  FdReader reader;
  protocol::FrameReader frames;
  int worker = -1;
  std::shared_ptr<PythonWorker> python;  ///< Once it has been admitted.
  bool awaits_answer = false;
  bool closed = false;
};

HookServer::HookServer(const AgentContext& agent, LocalWorkers& workers, TraceRelay& traces)
    : agent_(agent),
      workers_(workers),
      traces_(traces),
      listener_(listen_at(agent.directories.temporary() + std::string(HookFiles::kSocketName))) {
  watch_.when_readable([this] { accept(); });
}

HookServer::~HookServer() = default;

void HookServer::prepare(JobCommand& command) {
  files_.add_variables(command.environment);
  directory_ = command.directory;
}

void HookServer::accept() {
  UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
    throw_errno("cannot accept a Python worker's connection");
  if (socket) connections_.emplace_back(*this, std::move(socket));
  watch_.when_readable([this] { accept(); });
}

void HookServer::drain(int worker) {
  for (Connection& connection : connections_) {
    if (connection.worker == worker && !connection.closed) connection.reader.drain();
  }
}

void HookServer::on_bytes(Connection& connection, std::string_view bytes) {
  // A hook that is turned away lets its program run on.
  try {
    connection.frames.feed(bytes);
    while (const auto payload = connection.closed ? std::nullopt : connection.frames.next()) {
      on_message(connection, protocol::decode<hook::ToAgent>(*payload));
    }
  } catch (const protocol::ProtocolError&) {
    close(connection);
  } catch (const std::system_error&) {
    close(connection);
  }
}

void HookServer::on_message(Connection& connection, const hook::ToAgent& message) {
  const auto* hello = std::get_if<hook::Hello>(&message);
  if ((hello != nullptr) == (connection.python != nullptr)) throw protocol::ProtocolError("a message came out of turn");
  if (hello != nullptr) return admit(connection, hello->worker);

  const LocalWorker& worker = workers_.at(connection.worker);
  RankMonitor& monitor = workers_.monitor(connection.worker);
  // The driver takes a rank for one of its present generation.
  const bool can_report = worker.state != LocalWorker::State::retiring;
  if (const auto* sampler = std::get_if<hook::SamplerStarted>(&message)) {
    connection.python->on(*sampler);
  } else if (const auto* error = std::get_if<wire::RecordedError>(&message)) {
    connection.python->on(*error);
  } else if (const auto* joining = std::get_if<hook::Joining>(&message)) {
    connection.python->on(*joining);
    monitor.offer(connection.python);
  } else if (const auto* traceback = std::get_if<hook::Traceback>(&message)) {
    connection.awaits_answer = true;
    if (can_report) return agent_.send(wire::TracebackQuery{worker.rank, traceback->digest});
    connection.answer(worker.rank);
  } else if (const auto* off = std::get_if<hook::TurnedOff>(&message); off != nullptr && can_report) {
    agent_.send(wire::PythonNotice{worker.rank, wire::PythonNotice::Kind::hook_is_off, printable(off->reason)});
  } else if (can_report && !worker.is_inside_mpi && !monitor.has_had_session()) {
    agent_.send(wire::PythonNotice{worker.rank, wire::PythonNotice::Kind::trains_alone});
  }
}

void HookServer::admit(Connection& connection, int worker) {
  RankMonitor& monitor = workers_.monitor(worker);
  const pid_t pid = peer_of(connection.fd).value_or(ucred{}).pid;
  connection.worker = worker;
  connection.python = std::make_shared<PythonWorker>(pid, directory_);
  monitor.offer(connection.python);
  traces_.open_for_hook(worker, pid);

  std::vector descriptors = {connection.python->page_file().get(), connection.python->dump_file().get(),
                             traces_.file_of(worker, pid)};
  std::erase(descriptors, -1);
  const hook::Welcome welcome{workers_.rank_of(worker), size_, agent_.job.tracing.operator_steps};
  send_with_descriptors(connection.fd, protocol::encode(welcome), descriptors);
}

void HookServer::handle(const wire::TracebackAnswer& answer) {
  for (Connection& connection : connections_) {
    if (connection.closed || !connection.awaits_answer || !workers_.has(connection.worker) ||
        workers_.rank_of(connection.worker) != answer.rank)
      continue;
    connection.answer(answer.first_rank);
  }
}

void HookServer::close(Connection& connection) {
  if (connection.python && !connection.closed) {
    connection.python->disconnect();
    traces_.close_for_hook(connection.worker, connection.python->pid(), connection.python->progress(true));
  }
  connection.closed = true;
  mailbox_.post([this] { connections_.remove_if([](const Connection& other) { return other.closed; }); });
}

}  // namespace hvdrun
