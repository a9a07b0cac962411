#pragma once

#include <map>

#include "launcher/os/loopback.hpp"

namespace hvdrun {

/// One request on each connection, from this user on loopback. A request that is malformed or too large is refused
/// here.
class HttpServer : NonMovable {
 public:
  static constexpr std::size_t kMaxHeaderBytes = 8 << 10;
  static constexpr std::size_t kMaxBodyBytes = 4 << 20;
  static constexpr std::size_t kMaxClients = 32;

  struct Request {
    LoopbackServer::Client client = 0;
    std::string method;
    std::string path;
    std::string body;
  };

  /// Throws std::system_error.
  HttpServer(EventLoop& loop, std::function<void(Request)> on_request);
  ~HttpServer();

  std::uint16_t port() const { return server_.port(); }
  /// Can be called at any time after the request has arrived.
  void reply(const Request& request, unsigned status, std::string_view body = "");

 private:
  struct Reading;

  void on_bytes(LoopbackServer::Client client, std::string_view bytes);

  std::function<void(Request)> on_request_;
  std::map<LoopbackServer::Client, std::unique_ptr<Reading>> readings_;  ///< Null once the request is whole.
  LoopbackServer server_;
};

}  // namespace hvdrun
