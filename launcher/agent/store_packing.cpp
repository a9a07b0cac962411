#include "launcher/agent/store_packing.hpp"

#include <zlib.h>

#include <new>

#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun {
namespace {

/// Enough for the addresses of 30,000 ranks, and little enough to deflate on the loop.
constexpr std::size_t kMostStoredBytes = std::size_t{4} << 20;

struct DeflatedValue {
  std::uint32_t whole_size = 0;
  std::string bytes;
};

Bytef* zlib_bytes(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }
const Bytef* zlib_bytes(const std::string& text) { return reinterpret_cast<const Bytef*>(text.data()); }

}  // namespace

protocol::StoreEntry packed(const protocol::StoreEntry& entry) {
  if (entry.value.size() > kMostStoredBytes) {
    throw protocol::ProtocolError("a value for the job's store is past the limit of 4 MiB");
  }
  uLongf size = ::compressBound(entry.value.size());
  DeflatedValue value{static_cast<std::uint32_t>(entry.value.size()), std::string(size, '\0')};
  if (::compress2(zlib_bytes(value.bytes), &size, zlib_bytes(entry.value), entry.value.size(), Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  value.bytes.resize(size);
  return {entry.key, protocol::encode(value)};
}

protocol::StoreEntry unpacked(const protocol::StoreEntry& entry) {
  const auto value = protocol::decode<DeflatedValue>(entry.value);
  std::string whole(std::min<std::size_t>(value.whole_size, kMostStoredBytes), '\0');
  uLongf size = whole.size();
  if (::uncompress(zlib_bytes(whole), &size, zlib_bytes(value.bytes), value.bytes.size()) != Z_OK ||
      size != value.whole_size) {
    throw protocol::ProtocolError("a value of the job's store is damaged");
  }
  return {entry.key, std::move(whole)};
}

}  // namespace hvdrun
