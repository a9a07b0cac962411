#include "worker_runtime/protocol/framing.hpp"

#include <fmt/core.h>

#include <boost/endian/conversion.hpp>
#include <utility>

namespace hvd::protocol {
namespace {

void check_frame_size(std::size_t size) {
  if (size > kMaxFrameBytes) {
    throw ProtocolError(fmt::format("a message of {} bytes is past the limit of {} MiB", size, kMaxFrameBytes >> 20));
  }
}

}  // namespace

void seal_frame(std::string& frame) {
  const std::size_t size = frame.size() - kFrameHeaderBytes;
  check_frame_size(size);
  boost::endian::store_little_u32(reinterpret_cast<unsigned char*>(frame.data()), static_cast<std::uint32_t>(size));
}

void FrameReader::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_ += bytes;
}

/// A driver has a reader for each of thousands of hosts, so none keeps the room that a long frame has needed.
void FrameReader::keep_rest(std::size_t room) {
  constexpr std::size_t kKeptBytes = 4096;
  if (room <= buffer_.capacity() && buffer_.capacity() <= std::max(room, kKeptBytes) * 2) return;
  std::string rest;
  rest.reserve(room);
  rest.append(buffer_, std::exchange(consumed_, 0));
  buffer_.swap(rest);
}

std::optional<std::string_view> FrameReader::next() {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  const auto* header = reinterpret_cast<const unsigned char*>(rest.data());
  const std::size_t size = rest.size() < kFrameHeaderBytes ? 0 : boost::endian::load_little_u32(header);
  check_frame_size(size);
  if (rest.size() < kFrameHeaderBytes + size) {
    // The read that ends a frame can bring the beginning of the next.
    keep_rest(kFrameHeaderBytes + size + size / 16);
    return std::nullopt;
  }
  consumed_ += kFrameHeaderBytes + size;
  return rest.substr(kFrameHeaderBytes, size);
}

}  // namespace hvd::protocol
