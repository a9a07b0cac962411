#include "worker_runtime/rendezvous/tcp_store_server.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <hvd/error.hpp>
#include <span>
#include <vector>

#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/rendezvous/sockets.hpp"
#include "worker_runtime/rendezvous/tcp_store_protocol.hpp"

namespace hvd::detail {
namespace {

using tcp_store::Command;

constexpr int kLingerMs = 3000;

/// Takes a string field off the front, if all of it is there.
std::optional<std::string_view> take_string(std::string_view& input) {
  std::uint64_t length = 0;
  if (input.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, input.data(), sizeof length);
  if (input.size() - sizeof length < length) return std::nullopt;
  const std::string_view text = input.substr(sizeof length, length);
  input.remove_prefix(sizeof length + length);
  return text;
}

}  // namespace

std::unique_ptr<TcpStoreServer> TcpStoreServer::listen(const TcpStoreJob& job) {
  // A host's own name often resolves to a loopback address there, and to another elsewhere.
  const bool is_local = job.host == "localhost" || is_loopback(job.host);
  const char* any_address = resolve(job.host, job.port)->ai_family == AF_INET6 ? "::" : "0.0.0.0";
  const AddressList address = resolve(is_local ? job.host : any_address, job.port);
  common::UniqueFd listener(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(listener.get(), address->ai_addr, address->ai_addrlen) == 0 && ::listen(listener.get(), SOMAXCONN) == 0)
    return std::unique_ptr<TcpStoreServer>(new TcpStoreServer(std::move(listener), job));
  if (errno == EADDRINUSE) return nullptr;
  throw Error(fmt::format("rank 0 cannot listen on port {} (MASTER_PORT): {}", job.port, common::error_text(errno)));
}

TcpStoreServer::TcpStoreServer(common::UniqueFd listener, const TcpStoreJob& job)
    : listener_(std::move(listener)),
      greeting_(tcp_store::greeting(job.id)),
      missing_clients_(job.size),
      thread_(start_runtime_thread("hvd-store", [this] { run(); })) {}

TcpStoreServer::~TcpStoreServer() {
  // A forked child may hold the pipe open too.
  common::write_all(stop_.write.get(), "s");
  thread_.join();
}

void TcpStoreServer::run() {
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> deadline;
  while (!deadline || (!clients_.empty() && Clock::now() < *deadline)) {
    std::vector<pollfd> watched = {{deadline ? -1 : stop_.read.get(), POLLIN}, {listener_.get(), POLLIN}};
    for (const Client& client : clients_) watched.push_back({client.socket.get(), POLLIN});
    ::poll(watched.data(), watched.size(), deadline ? 100 : -1);
    if (watched[0].revents != 0) deadline = Clock::now() + std::chrono::milliseconds(kLingerMs);
    auto client = clients_.begin();
    for (const pollfd& entry : std::span(watched).subspan(2)) {
      const bool stays = entry.revents == 0 || serve(*client);
      client = stays ? std::next(client) : clients_.erase(client);
    }
    if (missing_clients_ <= 0) listener_.reset();
    if (!listener_ || watched[1].revents == 0) continue;
    common::UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) clients_.push_back({std::move(socket)});
  }
}

bool TcpStoreServer::serve(Client& client) {
  std::array<char, 16384> block;
  const ssize_t count = ::recv(client.socket.get(), block.data(), block.size(), 0);
  if (count <= 0 || client.input.size() > tcp_store::kMaxStringBytes) return false;
  client.input.append(block.data(), count);
  if (!client.has_greeted) {
    if (!client.input.starts_with(greeting_)) return greeting_.starts_with(client.input);
    client.input.erase(0, greeting_.size());
    client.has_greeted = true;
    --missing_clients_;
  }
  while (!client.input.empty()) {
    const std::optional<std::size_t> used = answer(client.socket.get(), client.input);
    if (used.value_or(0) == 0) return used.has_value();
    client.input.erase(0, used.value_or(0));
  }
  return true;
}

std::optional<std::size_t> TcpStoreServer::answer(int socket, std::string_view input) {
  const auto command = static_cast<Command>(input.front());
  if (command != Command::set && command != Command::get && command != Command::check) return std::nullopt;
  const std::size_t head_bytes = 1 + (command == Command::check ? sizeof(std::uint64_t) : 0);
  std::string_view rest = input.substr(std::min(head_bytes, input.size()));
  const std::optional<std::string_view> key = take_string(rest);
  if (!key) return 0;
  const auto found = values_.find(*key);
  if (command == Command::set) {
    const std::optional<std::string_view> value = take_string(rest);
    if (!value) return 0;
    values_[std::string(*key)] = *value;
  } else if (command == Command::check) {
    common::write_all(socket, tcp_store::field<std::uint8_t>(found != values_.end() ? 0 : 1));
  } else {
    common::write_all(socket, tcp_store::string_field(found != values_.end() ? found->second : ""));
  }
  return input.size() - rest.size();
}

}  // namespace hvd::detail
