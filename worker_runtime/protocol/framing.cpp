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
  constexpr std::size_t kLongFrameBytes = std::size_t{256} << 10;
  buffer_.erase(0, consumed_);
  if (consumed_ > kLongFrameBytes) buffer_.shrink_to_fit();
  consumed_ = 0;
  buffer_ += bytes;
}

std::optional<std::string_view> FrameReader::next() {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  if (rest.size() < kFrameHeaderBytes) return std::nullopt;
  const std::size_t size = boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(rest.data()));
  check_frame_size(size);
  if (rest.size() - kFrameHeaderBytes < size) return std::nullopt;
  consumed_ += kFrameHeaderBytes + size;
  return rest.substr(kFrameHeaderBytes, size);
}

}  // namespace hvd::protocol
