#pragma once

#include <list>
#include <map>
#include <set>
#include <string>

#include "launcher/agent/output_pump.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvdrun {

/// Serves the libhvd sessions of this host's ranks, on a Unix socket in the job's private folder: a front on the job's
/// store and fences, and word of ranks that have gone.
class SessionServer : Pinned {
 public:
  using OpenPage = std::function<UniqueFd(int rank, pid_t owner)>;

  /// `welcome` lacks the session's number. Throws std::system_error.
  SessionServer(EventLoop& loop, const std::string& folder, protocol::Welcome welcome, int first_rank, int ranks,
                SendToDriver send, OpenPage open_page);
  ~SessionServer();

  const std::string& socket_path() const { return path_; }

  void rank_exited(int rank);
  void handle(const protocol::StoreEntry& entry);
  void handle(const wire::FenceDone& done);
  void handle(const wire::Departure& departure);

 private:
  struct Connection;

  void accept();
  void on_bytes(Connection& connection, std::string_view bytes);
  void on_closed(Connection& connection);
  void on(Connection& connection, const protocol::Hello& hello);
  void on(Connection& connection, const protocol::StoreEntry& entry);
  void on(Connection& connection, const protocol::StoreQuery& query);
  void on(Connection& connection, const protocol::Meeting& meeting);
  static void on(Connection& connection, const protocol::Goodbye& goodbye);

  EventLoop& loop_;
  std::string path_;
  protocol::Welcome welcome_;
  SendToDriver send_;
  OpenPage open_page_;
  UniqueFd listener_;
  FdWatch watch_;
  Mailbox mailbox_;
  std::list<Connection> connections_;
  std::map<int, int> sessions_opened_;  ///< By rank.
  int sessions_announced_ = 0;
  std::map<std::string, std::set<int>> meetings_;  ///< The ranks that have come.
  std::set<std::string> keys_asked_;
  std::vector<wire::Departure> departures_;
};

}  // namespace hvdrun
