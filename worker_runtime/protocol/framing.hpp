// A frame is its payload's length, as four little-endian bytes, and then the payload.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "worker_runtime/protocol/error.hpp"

namespace hvd::protocol {

inline constexpr std::size_t kFrameHeaderBytes = 4;
inline constexpr std::size_t kMaxFrameBytes = std::size_t{64} << 20;

/// Fills in the header, for which `frame` begins with room. Throws ProtocolError past the size limit.
void seal_frame(std::string& frame);

/// Cuts a byte stream into payloads.
class FrameReader {
 public:
  void feed(std::string_view bytes);

  /// The next whole payload, valid until the next call. Throws ProtocolError as soon as a header is too large.
  std::optional<std::string_view> next();

 private:
  void keep_rest(std::size_t room);

  std::string buffer_;
  std::size_t consumed_ = 0;
};

}  // namespace hvd::protocol
