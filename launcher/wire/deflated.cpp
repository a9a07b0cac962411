#include "launcher/wire/deflated.hpp"

#include <zlib.h>

#include <algorithm>

#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun::wire {
namespace {

constexpr std::size_t kLeastDeflatedBytes = 256;

Bytef* zlib_bytes(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }
const Bytef* zlib_bytes(const std::string& text) { return reinterpret_cast<const Bytef*>(text.data()); }

}  // namespace

Deflated deflated(std::string whole) {
  const std::size_t whole_size = whole.size();
  if (whole_size >= kLeastDeflatedBytes && whole_size <= protocol::kMaxFrameBytes) {
    std::string shorter(whole_size - 1, '\0');
    uLongf size = shorter.size();
    if (::compress2(zlib_bytes(shorter), &size, zlib_bytes(whole), whole_size, Z_BEST_SPEED) == Z_OK) {
      return {whole_size, shorter.substr(0, size)};
    }
  }
  return {whole_size, std::move(whole)};
}

std::string inflated(const Deflated& value) {
  if (value.bytes.size() == value.whole_size) return value.bytes;
  std::string whole(std::min<std::uint64_t>(value.whole_size, protocol::kMaxFrameBytes), '\0');
  uLongf size = whole.size();
  if (::uncompress(zlib_bytes(whole), &size, zlib_bytes(value.bytes), value.bytes.size()) != Z_OK ||
      size != value.whole_size) {
    throw protocol::ProtocolError("deflated data is damaged");
  }
  return whole;
}

}  // namespace hvdrun::wire
