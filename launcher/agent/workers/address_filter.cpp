#include "launcher/agent/workers/address_filter.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "common/files.hpp"
#include "launcher/base/embedded_file.hpp"

HVD_EMBED_FILE(preload_image, HVD_PRELOAD_IMAGE)

namespace hvdrun {

namespace {

/// An address can have a label of its own, such as eth0:1.
std::string device_of(const InterfaceAddress& address) {
  return address.interface.substr(0, address.interface.find(':'));
}

}  // namespace

bool has_other_address(const InterfaceAddress& chosen, const std::vector<InterfaceAddress>& all) {
  // IPv4 addresses are listed, and so taken, before those of IPv6.
  const auto is_other = [&](const InterfaceAddress& other) {
    return device_of(other) == device_of(chosen) && other.address != chosen.address &&
           (!other.is_ipv6() || chosen.is_ipv6());
  };
  return !chosen.is_loopback() && std::ranges::any_of(all, is_other);
}

AddressFilter::AddressFilter(InterfaceAddress address)
    : address_(std::move(address)), library_(::memfd_create("hvd-address-filter", MFD_CLOEXEC)) {
  if (!library_ || write_all(library_.get(), preload_image()) != 0) {
    throw_errno("cannot prepare the workers for the address " + address_.address);
  }
}

void AddressFilter::add_variables(Environment& environment) const {
  std::string& preloaded = environment["LD_PRELOAD"];
  preloaded += fmt::format("{}/proc/{}/fd/{}", preloaded.empty() ? "" : ":", ::getpid(), library_.get());
  environment["HVD_INTERFACE"] = address_.interface;
  environment["HVD_ADDRESS"] = address_.address;
}

}  // namespace hvdrun
