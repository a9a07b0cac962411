#pragma once

#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// One address of one network interface.
struct InterfaceAddress {
  std::string interface;
  std::string address;  ///< Numeric.
  int prefix_length = 0;
  int megabits = 0;  ///< The link's speed; 0 when unknown.

  bool is_ipv6() const { return address.find(':') != std::string::npos; }
  bool is_loopback() const { return address.starts_with("127.") || address == "::1"; }
  bool operator==(const InterfaceAddress&) const = default;
};

}  // namespace hvdrun
