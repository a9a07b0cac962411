#include "launcher/wire/messages.hpp"

#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun::wire {

std::string frame_for_agent(const ToAgent& message) { return protocol::encode_frame(message); }
std::string frame_for_driver(const ToDriver& message) { return protocol::encode_frame(message); }
ToAgent decode_for_agent(std::string_view payload) { return protocol::decode<ToAgent>(payload); }
ToDriver decode_for_driver(std::string_view payload) { return protocol::decode<ToDriver>(payload); }

}  // namespace hvdrun::wire
