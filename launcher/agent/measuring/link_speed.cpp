#include "launcher/agent/measuring/link_speed.hpp"

#include <endian.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <system_error>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{1} << 20;

class TestConnection {
 public:
  explicit TestConnection(int socket) : socket_(socket) {
    const timeval silence{.tv_sec = 5};
    const int yes = 1;
    ::fcntl(socket, F_SETFL, 0);
    ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence);
    ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof silence);
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  }

  /// Returns the seconds until it was answered.
  double send_message(std::uint64_t bytes) {
    const auto began = std::chrono::steady_clock::now();
    std::uint64_t length = htole64(bytes);
    send(&length, sizeof length);
    in_blocks(bytes, &TestConnection::send);
    receive(block_.data(), 1);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  }

  void answer_message() {
    std::uint64_t length = 0;
    receive(&length, sizeof length);
    in_blocks(le64toh(length), &TestConnection::receive);
    send(block_.data(), 1);
  }

 private:
  void in_blocks(std::uint64_t bytes, void (TestConnection::*transfer)(void*, std::size_t) const) {
    for (std::uint64_t done = 0; done < bytes; done += kBlockBytes)
      (this->*transfer)(block_.data(), std::min<std::uint64_t>(bytes - done, kBlockBytes));
  }

  void send(void* data, std::size_t bytes) const {
    repeat(data, bytes, [this](char* rest, std::size_t left) { return ::send(socket_, rest, left, MSG_NOSIGNAL); });
  }
  void receive(void* data, std::size_t bytes) const {
    repeat(data, bytes, [this](char* rest, std::size_t left) { return ::recv(socket_, rest, left, 0); });
  }

  template <class Call>
  static void repeat(void* data, std::size_t bytes, const Call& call) {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = call(static_cast<char*>(data) + done, bytes - done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0)
        throw std::system_error(count == 0 ? ECONNRESET : errno == EAGAIN ? ETIMEDOUT : errno, std::generic_category());
      done += count;
    }
  }

  int socket_;
  std::vector<char> block_ = std::vector<char>(kBlockBytes);
};

}  // namespace

wire::LinkMeasured measure_link(int socket, int host) try {
  constexpr double kLongEnough = 0.15;
  TestConnection connection(socket);
  std::array<double, 11> round_trips{};
  for (double& seconds : round_trips) seconds = connection.send_message(0);
  std::ranges::sort(round_trips);
  const double round_trip = round_trips[round_trips.size() / 2];
  // The doubling also opens TCP's window.
  for (std::uint64_t bytes = std::uint64_t{64} << 10; true; bytes *= 2) {
    const double seconds = connection.send_message(bytes) - round_trip;
    if (seconds >= std::max(kLongEnough, 2 * round_trip))
      return {host, round_trip, static_cast<double>(bytes) / seconds, ""};
  }
} catch (const std::system_error& error) {
  return {.host = host, .error = lower_case(error_text(error.code().value()))};
}

void answer_link_test(int socket) try {
  TestConnection connection(socket);
  while (true) connection.answer_message();
} catch (const std::system_error&) {
  // The sender reports it, unless it is just the end.
}

}  // namespace hvdrun
