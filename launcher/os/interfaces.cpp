#include "launcher/os/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

int prefix_length(const sockaddr& mask) {
  if (mask.sa_family == AF_INET) return std::popcount(reinterpret_cast<const sockaddr_in&>(mask).sin_addr.s_addr);
  int length = 0;
  for (const std::uint8_t byte : reinterpret_cast<const sockaddr_in6&>(mask).sin6_addr.s6_addr) {
    length += std::popcount(byte);
  }
  return length;
}

bool is_link_local(const sockaddr& address) {
  return address.sa_family == AF_INET6 &&
         IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

int link_megabits(const std::string& interface) {
  const std::string speed = try_read_file("/sys/class/net/" + interface + "/speed").value_or("");
  return std::max(0, parse_number<int>(trim(speed)).value_or(0));
}

}  // namespace

std::vector<InterfaceAddress> list_interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("cannot list the network interfaces");
  const CHandle<ifaddrs, ::freeifaddrs> owner(first);
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    if ((entry->ifa_flags & IFF_UP) == 0 || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    if (is_link_local(*entry->ifa_addr)) continue;
    addresses.push_back({entry->ifa_name, numeric_address(*entry->ifa_addr), prefix_length(*entry->ifa_netmask),
                         link_megabits(entry->ifa_name)});
  }
  return addresses;
}

std::string numeric_address(const sockaddr& address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(&address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace hvdrun
