#pragma once

#include <stdexcept>

namespace hvd::protocol {

/// The other side sent bytes that are no valid message. The stream cannot be used any further.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace hvd::protocol
