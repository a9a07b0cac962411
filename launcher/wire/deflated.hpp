#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun::wire {

/// Little enough to deflate on an event loop.
inline constexpr std::size_t kMaxDeflatedBytes = std::size_t{4} << 20;

/// Compressed data, for the address lists that every host gets from every other. Their entries differ little.
struct Deflated {
  std::uint64_t whole_size = 0;
  std::string bytes;  ///< Not compressed if there are `whole_size` of them.
};

/// Leaves text as it is if it is short, does not shrink, or is longer than kMaxDeflatedBytes.
Deflated deflated(std::string whole);
/// Throws ProtocolError for what deflated() did not make.
std::string inflated(Deflated value);

/// Deflates a text piece by piece while its parts come, so that no call takes long.
class PieceDeflater {
 public:
  void add(std::string_view part);
  std::vector<Deflated> finish() &&;

 private:
  void close_piece();

  std::vector<Deflated> pieces_;
  std::string open_piece_;
  bool is_incompressible_ = false;
};

/// The whole text that a PieceDeflater was given.
std::string joined(const std::vector<Deflated>& pieces);

}  // namespace hvdrun::wire
