// The library of address_filter.hpp. In the two lists of a host's addresses, getifaddrs() and SIOCGIFCONF, the
// interface HVD_INTERFACE has only HVD_ADDRESS. Where that is a label, such as eth0:1, so has its device. It needs
// nothing but the C library.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

namespace {

bool is_chosen_interface(const char* name) {
  const char* chosen = std::getenv("HVD_INTERFACE");
  const std::size_t length = std::strcspn(name, ":");
  return chosen != nullptr && length == std::strcspn(chosen, ":") && std::strncmp(name, chosen, length) == 0;
}

bool is_hidden(const char* interface, const sockaddr* address) {
  const char* chosen = std::getenv("HVD_ADDRESS");
  if (chosen == nullptr || address == nullptr || !is_chosen_interface(interface)) return false;
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return false;
  const void* bytes = address->sa_family == AF_INET
                          ? static_cast<const void*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
                          : &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(address->sa_family, bytes, text.data(), text.size());
  return std::strcmp(text.data(), chosen) != 0;
}

void drop_hidden(ifconf& list) {
  if (list.ifc_req == nullptr) return;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < list.ifc_len / sizeof(ifreq); ++i) {
    if (is_hidden(list.ifc_req[i].ifr_name, &list.ifc_req[i].ifr_addr)) continue;
    list.ifc_req[kept] = list.ifc_req[i];
    ++kept;
  }
  list.ifc_len = static_cast<int>(kept * sizeof(ifreq));
}

/// The kernel answers for the label and address that the request holds, and otherwise for that label's first.
int query_chosen_address(int fd, unsigned long question, ifreq& request) {
  const char* label = std::getenv("HVD_INTERFACE");
  const char* chosen = std::getenv("HVD_ADDRESS");
  sockaddr_in address{.sin_family = AF_INET};
  ifreq own = request;
  if (chosen != nullptr && is_chosen_interface(request.ifr_name) &&
      ::inet_pton(AF_INET, chosen, &address.sin_addr) == 1) {
    std::strncpy(own.ifr_name, label, IFNAMSIZ - 1);
    std::memcpy(&own.ifr_addr, &address, sizeof address);
  }
  const auto result = static_cast<int>(::syscall(SYS_ioctl, fd, question, &own));
  request.ifr_addr = own.ifr_addr;
  return result;
}

/// UCX looks an address up by the device's name, so the device's first entry takes that of the label.
void show_under_device(ifaddrs* list) {
  const char* label = std::getenv("HVD_INTERFACE");
  if (label == nullptr || std::strchr(label, ':') == nullptr) return;
  ifaddrs* device = nullptr;
  for (ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET || !is_chosen_interface(entry->ifa_name))
      continue;
    if (device == nullptr) device = entry;
    if (is_hidden(entry->ifa_name, entry->ifa_addr)) continue;
    device->ifa_addr = entry->ifa_addr;
    device->ifa_netmask = entry->ifa_netmask;
    return;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int getifaddrs(ifaddrs** list) noexcept {
  const auto original = reinterpret_cast<decltype(&getifaddrs)>(::dlsym(RTLD_NEXT, "getifaddrs"));
  if (original(list) != 0) return -1;
  show_under_device(*list);
  // The list is one allocation, and its first entry is a link's, without an IP address.
  for (ifaddrs* entry = *list; entry != nullptr; entry = entry->ifa_next) {
    while (entry->ifa_next != nullptr && is_hidden(entry->ifa_next->ifa_name, entry->ifa_next->ifa_addr)) {
      entry->ifa_next = entry->ifa_next->ifa_next;
    }
  }
  return 0;
}

extern "C" [[gnu::visibility("default")]] int ioctl(int fd, unsigned long request, ...) noexcept {
  std::va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (argument != nullptr && (request == SIOCGIFADDR || request == SIOCGIFNETMASK)) {
    return query_chosen_address(fd, request, *static_cast<ifreq*>(argument));
  }
  const auto result = static_cast<int>(::syscall(SYS_ioctl, fd, request, argument));
  if (result == 0 && request == SIOCGIFCONF) drop_hidden(*static_cast<ifconf*>(argument));
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
