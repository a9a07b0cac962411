#include "launcher/wire/deflated.hpp"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "worker_runtime/protocol/error.hpp"

namespace hvdrun::wire {
namespace {

constexpr std::size_t kMinDeflatedBytes = 256;
/// Many times zlib's window, so that the cuts cost little.
constexpr std::size_t kMinPieceBytes = std::size_t{256} << 10;

Bytef* zlib_bytes(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }

}  // namespace

Deflated deflated(std::string whole) {
  const std::size_t whole_size = whole.size();
  if (whole_size >= kMinDeflatedBytes && whole_size <= kMaxDeflatedBytes) {
    std::string shorter(whole_size - 1, '\0');
    uLongf size = shorter.size();
    if (::compress2(zlib_bytes(shorter), &size, zlib_bytes(whole), whole_size, Z_BEST_SPEED) == Z_OK) {
      return {whole_size, shorter.substr(0, size)};
    }
  }
  return {whole_size, std::move(whole)};
}

std::string inflated(Deflated value) {
  if (value.bytes.size() == value.whole_size) return std::move(value.bytes);
  std::string whole(std::min<std::uint64_t>(value.whole_size, kMaxDeflatedBytes), '\0');
  uLongf size = whole.size();
  if (::uncompress(zlib_bytes(whole), &size, zlib_bytes(value.bytes), value.bytes.size()) != Z_OK ||
      size != value.whole_size) {
    throw protocol::ProtocolError("deflated data is damaged");
  }
  return whole;
}

void PieceDeflater::add(std::string_view part) {
  open_piece_ += part;
  if (open_piece_.size() >= kMinPieceBytes) close_piece();
}

std::vector<Deflated> PieceDeflater::finish() && {
  if (!open_piece_.empty()) close_piece();
  return std::move(pieces_);
}

void PieceDeflater::close_piece() {
  const std::size_t size = open_piece_.size();
  std::string piece = std::exchange(open_piece_, {});
  pieces_.push_back(is_incompressible_ ? Deflated{size, std::move(piece)} : deflated(std::move(piece)));
  pieces_.back().bytes.shrink_to_fit();
  // The parts are alike, and incompressible data is the slowest to deflate, so one failure ends the attempts.
  is_incompressible_ |= size <= kMaxDeflatedBytes && pieces_.back().bytes.size() == size;
}

std::string joined(const std::vector<Deflated>& pieces) {
  std::size_t size = 0;
  for (const Deflated& piece : pieces) size += std::min<std::uint64_t>(piece.whole_size, kMaxDeflatedBytes);
  std::string whole;
  whole.reserve(size);
  for (const Deflated& piece : pieces) whole += inflated(piece);
  return whole;
}

}  // namespace hvdrun::wire
