// usage: delay_line MICROSECONDS INTERFACE INTERFACE
// Passes Ethernet frames between two interfaces, each after that delay. Unlike netem, it needs no kernel module.
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <malloc.h>
#include <net/if.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <deque>
#include <string>

#include "common/files.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using hvd::common::UniqueFd;

struct Frame {
  Clock::time_point due;
  int to;
  std::string bytes;
};

UniqueFd open_interface(const char* name) {
  UniqueFd socket(::socket(AF_PACKET, SOCK_RAW, 0));
  const auto set = [&](int level, int option, int value) {
    return ::setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
  };
  const sockaddr_ll address{.sll_family = AF_PACKET,
                            .sll_protocol = htons(ETH_P_ALL),
                            .sll_ifindex = static_cast<int>(::if_nametoindex(name))};
  // With their virtio headers, frames keep their offloads, and so can have 64 KiB.
  if (address.sll_ifindex == 0 || !set(SOL_PACKET, PACKET_VNET_HDR, 1) || !set(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) ||
      !set(SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20) || !set(SOL_SOCKET, SO_SNDBUFFORCE, 64 << 20) ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    hvd::common::throw_errno(name);
  }
  return socket;
}

[[noreturn]] void pass_frames(std::chrono::microseconds delay, const UniqueFd& a, const UniqueFd& b) {
  std::array<pollfd, 2> sides = {{{a.get(), POLLIN, 0}, {b.get(), POLLIN, 0}}};
  std::deque<Frame> frames;
  for (std::string block(1 << 17, '\0'); true;) {
    const auto wait = frames.empty() ? std::chrono::milliseconds(500) : frames.front().due - Clock::now();
    const timespec limit{0, std::max<long>(std::chrono::nanoseconds(wait).count(), 0)};
    ::ppoll(sides.data(), sides.size(), &limit, nullptr);
    for (const pollfd& side : sides) {
      const ssize_t count = side.revents != 0 ? ::recv(side.fd, block.data(), block.size(), MSG_DONTWAIT) : 0;
      if (count > 0)
        frames.push_back({Clock::now() + delay, side.fd == a.get() ? b.get() : a.get(), block.substr(0, count)});
    }
    for (; !frames.empty() && frames.front().due <= Clock::now(); frames.pop_front())
      ::send(frames.front().to, frames.front().bytes.data(), frames.front().bytes.size(), 0);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: delay_line MICROSECONDS INTERFACE INTERFACE");
  // Faulting the frames' memory in again after each burst would take a third of this program's time.
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  pass_frames(std::chrono::microseconds(std::stoi(argv[1])), open_interface(argv[2]), open_interface(argv[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
