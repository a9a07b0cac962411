// The only file that includes Boost.Beast.
#include "launcher/agent/rendezvous/http_server.hpp"

#include <fmt/core.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace hvdrun {

namespace http = boost::beast::http;

struct HttpServer::Reading {
  Reading() {
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(kMaxBodyBytes);
  }

  http::request_parser<http::string_body> parser;
  std::string unparsed;
};

HttpServer::HttpServer(EventLoop& loop, std::function<void(Request)> on_request)
    : on_request_(std::move(on_request)),
      server_(loop, kMaxClients,
              {[this](auto client, std::string_view bytes) { on_bytes(client, bytes); },
               [this](auto client) { readings_.erase(client); }}) {}

HttpServer::~HttpServer() = default;

void HttpServer::on_bytes(LoopbackServer::Client client, std::string_view bytes) {
  if (!readings_.contains(client)) readings_[client] = std::make_unique<Reading>();
  std::unique_ptr<Reading>& reading = readings_[client];
  if (!reading) return;
  std::string& unparsed = reading->unparsed.append(bytes);
  boost::system::error_code error;
  while (!error && !unparsed.empty() && !reading->parser.is_done()) {
    unparsed.erase(0, reading->parser.put(boost::asio::buffer(unparsed), error));
  }
  const bool is_too_large =
      error == http::error::body_limit || error == http::error::header_limit || unparsed.size() > kMaxBodyBytes;
  if (is_too_large || (error && error != http::error::need_more)) return reply({client}, is_too_large ? 413 : 400);
  if (!reading->parser.is_done()) return;
  auto message = reading->parser.release();
  reading.reset();
  on_request_({client, std::string(message.method_string()), std::string(message.target()), std::move(message.body())});
}

/// Horovod's client needs CRLF, and Content-Length in this very spelling.
void HttpServer::reply(const Request& request, unsigned status, std::string_view body) {
  const std::string reason(http::obsolete_reason(http::int_to_status(status)));
  server_.send(request.client,
               fmt::format("HTTP/1.0 {} {}\r\nContent-Length: {}\r\n\r\n{}", status, reason, body.size(), body));
  server_.close(request.client);
  readings_.erase(request.client);
}

}  // namespace hvdrun
