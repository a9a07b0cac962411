#pragma once

#include <list>
#include <map>
#include <memory>
#include <thread>

#include "common/files.hpp"
#include "worker_runtime/rendezvous/launcher_variables.hpp"

namespace hvd::detail {

/// Serves one session's TCPStore, on a thread, where no launcher does. It stops listening once all ranks have
/// connected.
class TcpStoreServer : common::NonMovable {
 public:
  /// Null if the port is taken, as by the program's own store. Throws Error.
  static std::unique_ptr<TcpStoreServer> listen(const TcpStoreJob& job);
  /// Gives the other ranks a moment to read what this one has left them.
  ~TcpStoreServer();

 private:
  struct Client {
    common::UniqueFd socket;
    std::string input;
    bool has_greeted = false;
  };

  TcpStoreServer(common::UniqueFd listener, const TcpStoreJob& job);

  void run();
  /// Returns false for a client that has gone, or is not of this job.
  bool serve(Client& client);
  /// Of the first request in `input`: its length, 0 if it is not all there, or nothing if it is invalid.
  std::optional<std::size_t> answer(int socket, std::string_view input);

  common::UniqueFd listener_;
  std::string greeting_;
  int missing_clients_;
  std::list<Client> clients_;
  std::map<std::string, std::string, std::less<>> values_;
  common::Pipe stop_;
  std::thread thread_;
};

}  // namespace hvd::detail
