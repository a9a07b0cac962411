#pragma once

#include <chrono>
#include <hvd/store.hpp>
#include <memory>

#include "worker_runtime/rendezvous/launcher_variables.hpp"
#include "worker_runtime/rendezvous/tcp_store_protocol.hpp"
#include "worker_runtime/rendezvous/tcp_store_server.hpp"

namespace hvd::detail {

/// A connection to the TCPStore of a job under torchrun or srun. On rank 0 it also serves the store, unless the
/// launcher or the program does. Failures are Errors.
class TcpStoreClient : public Store {
 public:
  /// Waits for the server to listen.
  TcpStoreClient(const TcpStoreJob& job, std::chrono::milliseconds timeout);

  /// This host's, on the way to the server.
  std::string address() const;

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key) override;

 private:
  void connect(std::chrono::milliseconds timeout);
  bool has(const std::string& key);
  std::string request(tcp_store::Command command) const;
  void write(std::string_view bytes);
  std::string read(std::size_t bytes);
  [[noreturn]] void fail(const std::string& why) const;

  TcpStoreJob job_;
  std::unique_ptr<TcpStoreServer> server_;
  common::UniqueFd socket_;
  bool is_before_2_2_ = false;  ///< The server's version of PyTorch.
};

}  // namespace hvd::detail
