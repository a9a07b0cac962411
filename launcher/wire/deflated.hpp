#pragma once

#include <cstdint>
#include <string>

#include "launcher/namespace.hpp"

namespace hvdrun::wire {

/// For what every host must get from every other. Such lists of addresses differ in little from entry to entry.
struct Deflated {
  std::uint64_t whole_size = 0;
  std::string bytes;  ///< As they were, if there are `whole_size` of them.
};

/// Leaves text as it is if it is short, does not shrink, or would not fit a frame.
Deflated deflated(std::string whole);
/// Throws ProtocolError for what deflated() did not make.
std::string inflated(const Deflated& value);

}  // namespace hvdrun::wire
