// The part of the protocol of PyTorch's TCPStore that a rendezvous needs. A request is a command byte and its fields. A
// number is in the host's byte order, and a string is a 64-bit length and its bytes.
//
//   validate  a 32-bit magic number; first on each connection
//   set       key, value
//   get       key; answered with the value
//   check     a 64-bit 1, key; answered with a byte, which is 0 if the key has a value
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hvd::detail::tcp_store {

/// As from PyTorch 2.2 on. Before, there was no validate, and the others were one lower.
enum class Command : std::uint8_t { validate = 0, set = 1, get = 3, check = 5 };

inline constexpr std::uint32_t kMagicNumber = 0x3C85F7CE;
inline constexpr std::uint64_t kMaxStringBytes = 8 << 20;

template <class Number>
std::string field(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline std::string string_field(std::string_view text) { return field<std::uint64_t>(text.size()).append(text); }

/// What a client of this job sends first.
///
/// A server from before 2.2 takes the validate for a set, and the next eight bytes for the length of its key. With a
/// key of 256 bytes or more, that length is past any address space, so the server hangs up and allocates nothing.
inline std::string greeting(const std::string& job) {
  std::string key = "hvd/" + job;
  key.resize(256, '/');
  return field(Command::validate) + field(kMagicNumber) + field(Command::set) + string_field(key) + string_field("");
}

}  // namespace hvd::detail::tcp_store
