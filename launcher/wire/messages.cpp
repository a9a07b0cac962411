#include "launcher/wire/messages.hpp"

#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun::wire {

std::string frame_for_agent(const ToAgent& message) {
  // Growing to the size of a fence's result would hold it twice more.
  constexpr std::size_t kFieldBytes = 64;
  std::size_t expected = kFieldBytes;
  if (const auto* done = std::get_if<FenceDone>(&message)) {
    for (const Deflated& piece : done->data) expected += kFieldBytes + piece.bytes.size();
  }
  return protocol::encode_frame(message, expected);
}

std::string frame_for_driver(const ToDriver& message) { return protocol::encode_frame(message); }
ToAgent decode_for_agent(std::string_view payload) { return protocol::decode<ToAgent>(payload); }
ToDriver decode_for_driver(std::string_view payload) { return protocol::decode<ToDriver>(payload); }

}  // namespace hvdrun::wire
