#include "common/ip_address.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "common/text.hpp"

namespace hvd::common {

std::optional<Subnet> Subnet::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::size_t slash = text.find('/');
  const std::string address(text.substr(0, slash));
  Subnet subnet;
  subnet.ipv6_ = address.find(':') != std::string::npos;
  if (::inet_pton(subnet.ipv6_ ? AF_INET6 : AF_INET, address.c_str(), subnet.bytes_.data()) != 1) return std::nullopt;
  const int bits = subnet.ipv6_ ? 128 : 32;
  subnet.prefix_length_ =
      slash == std::string_view::npos ? bits : parse_number<int>(text.substr(slash + 1)).value_or(-1);
  if (subnet.prefix_length_ < 0 || subnet.prefix_length_ > bits) return std::nullopt;
  return subnet;
}

bool Subnet::contains(const Subnet& other) const {
  return ipv6_ == other.ipv6_ && masked(prefix_length_).bytes_ == other.masked(prefix_length_).bytes_;
}

std::string Subnet::address() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(ipv6_ ? AF_INET6 : AF_INET, bytes_.data(), text.data(), text.size());
}

std::string Subnet::network() const { return masked(prefix_length_).address() + "/" + std::to_string(prefix_length_); }

Subnet Subnet::masked(int length) const {
  Subnet network = *this;
  for (std::uint8_t& byte : network.bytes_) {
    byte &= static_cast<std::uint8_t>(0xff00 >> std::clamp(length, 0, 8));
    length -= 8;
  }
  return network;
}

}  // namespace hvd::common
