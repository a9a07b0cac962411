#include "worker_runtime/protocol/worker_messages.hpp"

#include "worker_runtime/protocol/codec.hpp"

namespace hvd::protocol {

std::string frame_from_worker(const FromWorker& message) { return encode_frame(message); }
std::string frame_to_worker(const ToWorker& message) { return encode_frame(message); }
FromWorker decode_from_worker(std::string_view payload) { return decode<FromWorker>(payload); }
ToWorker decode_to_worker(std::string_view payload) { return decode<ToWorker>(payload); }

}  // namespace hvd::protocol
