#include "launcher/os/port_reservation.hpp"

#include <fmt/core.h>
#include <netinet/in.h>

#include <algorithm>
#include <random>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"

namespace hvdrun {
namespace {

/// torchrun's default ports and Kubernetes' node ports lie from here on.
constexpr int kEndOfCandidates = 29400;
constexpr int kFirstUnprivilegedPort = 1024;

/// The candidates are the upper half of the ports below this one.
int end_of_candidates() {
  const std::string range = try_read_file("/proc/sys/net/ipv4/ip_local_port_range").value_or("");
  const int first_ephemeral = parse_number<int>(range.substr(0, range.find_first_of(" \t"))).value_or(0);
  return first_ephemeral / 2 < kFirstUnprivilegedPort ? kEndOfCandidates : std::min(first_ephemeral, kEndOfCandidates);
}

bool can_bind(std::uint16_t port) {
  const UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  return socket && ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

PortReservation::PortReservation() {
  const int count = end_of_candidates() / 2;
  const int start = static_cast<int>(std::random_device()() % static_cast<unsigned>(count));
  for (int tried = 0; tried < count; ++tried) {
    port_ = static_cast<std::uint16_t>(count + (start + tried) % count);
    lock_ = claim_abstract_name(fmt::format("hvdrun/port/{}", port_));
    if (lock_ && can_bind(port_)) return;
  }
  throw_errno("cannot find a free TCP port");
}

}  // namespace hvdrun
