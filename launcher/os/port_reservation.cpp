#include "launcher/os/port_reservation.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <random>

#include "common/files.hpp"
#include "common/text.hpp"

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

/// Empty if the port is taken. It does not listen.
UniqueFd socket_bound_to(int port) {
  UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno("cannot find a free TCP port");
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(static_cast<std::uint16_t>(port))};
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) socket.reset();
  return socket;
}

}  // namespace

/// Ports go in pairs. The odd one is given out, and the even one before it is held, as a lock among all users' jobs.
PortReservation::PortReservation() {
  const int pairs = end_of_candidates() / 4;
  const int start = static_cast<int>(std::random_device()() % static_cast<unsigned>(pairs));
  for (int tried = 0; tried < pairs; ++tried) {
    const int even = 2 * (pairs + (start + tried) % pairs);
    lock_ = socket_bound_to(even);
    port_ = static_cast<std::uint16_t>(even + 1);
    if (lock_ && socket_bound_to(port_)) return;
  }
  throw_errno("cannot find a free TCP port");
}

}  // namespace hvdrun
