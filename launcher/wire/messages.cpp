#include "launcher/wire/messages.hpp"

#include <numeric>

#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun::wire {

std::size_t least_frame_bytes(const ToAgent& message) {
  const auto* done = std::get_if<FenceDone>(&message);
  return done == nullptr ? 0
                         : std::transform_reduce(done->data.begin(), done->data.end(), std::size_t{0}, std::plus(),
                                                 [](const Deflated& piece) { return piece.bytes.size(); });
}

std::string frame_for_agent(const ToAgent& message) {
  // Growing to the size of a fence's result would hold it twice more.
  const std::size_t least = least_frame_bytes(message);
  return protocol::encode_frame(message, least + least / 64 + 64);
}

std::string frame_for_driver(const ToDriver& message) { return protocol::encode_frame(message); }
ToAgent decode_for_agent(std::string_view payload) { return protocol::decode<ToAgent>(payload); }
ToDriver decode_for_driver(std::string_view payload) { return protocol::decode<ToDriver>(payload); }

}  // namespace hvdrun::wire
