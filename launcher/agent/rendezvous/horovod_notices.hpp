// How an elastic Horovod worker is told that the hosts have changed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hvdrun {

/// Where a worker listens for notices, on every address of its host, and the key that signs them.
struct HorovodRegistration {
  std::uint16_t port = 0;
  std::string key;
};

/// From base64 of a pickle of ({interface: [(address, port), ...]}, key). It knows only the opcodes that this needs,
/// none of which can run anything. Nothing for any other input.
std::optional<HorovodRegistration> decode_horovod_registration(std::string_view body);

/// The worker acts on it only if `number` is greater than that of any before.
std::string horovod_notice(const std::string& key, int number);

}  // namespace hvdrun
