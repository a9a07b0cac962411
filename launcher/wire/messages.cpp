#include "launcher/wire/messages.hpp"

#include <malloc.h>

#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun::wire {

std::string frame_for_agent(const ToAgent& message) {
  // Growing to the size of a fence's result would hold it twice more.
  constexpr std::size_t kFieldBytes = 64;
  std::size_t expected = kFieldBytes;
  if (const auto* done = std::get_if<FenceDone>(&message)) {
    for (const Deflated& piece : done->data) expected += kFieldBytes + piece.bytes.size();
  }
  // So long a frame gets pages of its own, on top of those that the hosts' parts have left free in the heap.
  constexpr std::size_t kLongFrameBytes = std::size_t{1} << 20;
  if (expected > kLongFrameBytes) ::malloc_trim(0);
  return protocol::encode_frame(message, expected);
}

std::string frame_for_driver(const ToDriver& message) { return protocol::encode_frame(message); }
ToAgent decode_for_agent(std::string_view payload) { return protocol::decode<ToAgent>(payload); }
ToDriver decode_for_driver(std::string_view payload) { return protocol::decode<ToDriver>(payload); }

}  // namespace hvdrun::wire
