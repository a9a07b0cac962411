#pragma once

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/engine/operation.hpp"

namespace hvd::detail {

inline constexpr const char* kPeerHasLeft = "that rank left without taking part";

struct MessageHeader {
  int source = 0;
  int tag = 0;
  DType dtype = DType::uint8;
  std::uint64_t rows = 0;
  std::uint64_t row_size = 0;
};

/// The two sides of one message, as point_to_point.hpp describes them. Each call blocks. Safe from any thread, but only
/// one at a time may receive headers, or work on one direction, peer and tag.
class MessageTransfer {
 public:
  /// Only afterwards is the operation's memory touched.
  using OnBegun = std::function<void(Operation&)>;

  MessageTransfer(Backend& backend, Interruption& interruption, OnBegun on_begun)
      : backend_(backend), interruption_(interruption), on_begun_(std::move(on_begun)) {}

  /// A mismatch is not thrown, but becomes the operation's result_error.
  void send(Operation& operation, Interruption& cancellation);
  MessageHeader receive_header(Interruption& cancellation);
  void receive(Operation& operation, const MessageHeader& sent);

 private:
  void wait_for_gpu_input(const Operation& operation) const;

  Backend& backend_;
  Interruption& interruption_;
  OnBegun on_begun_;
};

}  // namespace hvd::detail
