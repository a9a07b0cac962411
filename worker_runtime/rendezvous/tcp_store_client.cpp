#include "worker_runtime/rendezvous/tcp_store_client.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>
#include <hvd/error.hpp>
#include <thread>

#include "common/files.hpp"
#include "worker_runtime/rendezvous/sockets.hpp"

namespace hvd::detail {

using tcp_store::Command;
using tcp_store::field;
using tcp_store::string_field;

TcpStoreClient::TcpStoreClient(const TcpStoreJob& job, std::chrono::milliseconds timeout) : job_(job) {
  if (job.is_on_one_host && !job.launcher_hosts_store) job_.host = "127.0.0.1";
  if (job.rank == 0 && !job.launcher_hosts_store) server_ = TcpStoreServer::listen(job_);
  connect(timeout);
  try {
    write(tcp_store::greeting(job_.id));
    has("");
  } catch (const Error&) {
    is_before_2_2_ = true;
    connect(std::chrono::milliseconds(0));
    has("");
  }
}

void TcpStoreClient::connect(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const AddressList addresses = resolve(job_.host, job_.port);
  while (true) {
    int error = 0;
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      socket_.reset(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      const timeval limit{.tv_sec = 60};
      const int on = 1;
      ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
      ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
      ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      if (::connect(socket_.get(), address->ai_addr, address->ai_addrlen) == 0) return;
      error = errno;
    }
    if (std::chrono::steady_clock::now() >= deadline) fail(common::error_text(error));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string TcpStoreClient::address() const { return local_address(socket_.get()); }

void TcpStoreClient::set(const std::string& key, const std::string& value) {
  write(request(Command::set) + string_field(job_.id + "/" + key) + string_field(value));
}

bool TcpStoreClient::has(const std::string& key) {
  write(request(Command::check) + field<std::uint64_t>(1) + string_field(job_.id + "/" + key));
  const char answer = read(1).front();
  if (answer != 0 && answer != 1) fail("another kind of server listens there");
  return answer == 0;
}

std::optional<std::string> TcpStoreClient::get(const std::string& key) {
  if (!has(key)) return std::nullopt;
  write(request(Command::get) + string_field(job_.id + "/" + key));
  std::uint64_t length = 0;
  std::memcpy(&length, read(sizeof length).data(), sizeof length);
  if (length > tcp_store::kMaxStringBytes) fail("a value is too long");
  return read(length);
}

std::string TcpStoreClient::request(Command command) const {
  return field(static_cast<std::uint8_t>(static_cast<int>(command) - (is_before_2_2_ ? 1 : 0)));
}

void TcpStoreClient::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) fail(common::error_text(errno));
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string TcpStoreClient::read(std::size_t bytes) {
  std::string text(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::recv(socket_.get(), &text[done], bytes - done, 0);
    if (count == 0) fail("it has closed the connection");
    if (count < 0 && errno != EINTR) fail(errno == EAGAIN ? "it does not answer" : common::error_text(errno));
    done += std::max<ssize_t>(count, 0);
  }
  return text;
}

void TcpStoreClient::fail(const std::string& why) const {
  throw Error(
      fmt::format("cannot use the store at {} port {} (MASTER_ADDR, MASTER_PORT): {}", job_.host, job_.port, why));
}

}  // namespace hvd::detail
