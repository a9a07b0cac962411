#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hvd::common {

/// A numeric IPv4 or IPv6 address with the length of its network prefix.
class Subnet {
 public:
  /// "10.0.0.4", "10.0.0.0/16" or "fd00::/64". Without a length, the address alone.
  static std::optional<Subnet> parse(std::string_view text);

  bool is_ipv6() const { return ipv6_; }
  bool contains(const Subnet& other) const;
  /// The address alone, in its canonical spelling.
  std::string address() const;
  /// "10.0.0.0/16": the host bits are cleared.
  std::string network() const;

 private:
  Subnet masked(int length) const;

  std::array<std::uint8_t, 16> bytes_{};
  int prefix_length_ = 0;
  bool ipv6_ = false;
};

}  // namespace hvd::common
