#pragma once

#include <hvd/export.hpp>
#include <stdexcept>

namespace hvd {

/// The base of every exception of libhvd's.
class HVD_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A caller's mistake, or calls that differ between ranks. No buffer was changed, and the session can still be used.
class HVD_API UsageError : public Error {
 public:
  using Error::Error;
};

/// Another rank has left, died or cannot be reached. The communicator cannot be used any more.
class HVD_API PeerLostError : public Error {
 public:
  using Error::Error;
};

}  // namespace hvd
