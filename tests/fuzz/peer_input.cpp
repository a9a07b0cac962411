// What agents and workers send.
#include <algorithm>

#include "launcher/agent/monitor/heartbeat.hpp"
#include "launcher/agent/python/python_stack.hpp"
#include "launcher/agent/rendezvous/horovod_notices.hpp"
#include "launcher/agent/rendezvous/pmi_server.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"
#include "launcher/agent/workers/error_file.hpp"
#include "launcher/wire/greeting.hpp"
#include "tests/fuzz/targets.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun::fuzz {
namespace {

template <class Decode, class Encode>
void decode_or_refuse(std::string_view payload, const Decode& decode, const Encode& encode) {
  try {
    const std::string frame = encode(decode(payload));
    require(encode(decode(std::string_view(frame).substr(protocol::kFrameHeaderBytes))) == frame,
            "a message changes on its way");
  } catch (const protocol::ProtocolError& error) {
    require(*error.what() != '\0', "an error says nothing");
  }
}

std::vector<std::string> payloads_of(std::string_view stream, std::size_t piece) {
  std::vector<std::string> payloads;
  protocol::FrameReader reader;
  try {
    for (std::size_t at = 0; at < stream.size(); at += piece) {
      reader.feed(stream.substr(at, piece));
      while (const auto payload = reader.next()) payloads.emplace_back(*payload);
    }
  } catch (const protocol::ProtocolError& error) {
    payloads.emplace_back(error.what());
  }
  return payloads;
}

std::string base64_of(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const auto byte_at = [&](std::size_t at) { return at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0U; };
    text += kDigits[(byte_at(bit / 8) << 8 | byte_at(bit / 8 + 1)) >> (10 - bit % 8) & 63];
  }
  return text.append((4 - text.size() % 4) % 4, '=');
}

}  // namespace

/// As a stream, and as the payload of a frame in each of the four directions.
void frames(std::string_view bytes) {
  require(payloads_of(bytes, 3) == payloads_of(bytes, bytes.size()), "frames depend on how the stream is cut");
  decode_or_refuse(bytes, wire::decode_for_driver, wire::frame_for_driver);
  decode_or_refuse(bytes, wire::decode_for_agent, wire::frame_for_agent);
  decode_or_refuse(bytes, protocol::decode_from_worker, protocol::frame_from_worker);
  decode_or_refuse(bytes, protocol::decode_to_worker, protocol::frame_to_worker);
  wire::GreetingScanner().feed(bytes);
}

void pmi_line(std::string_view bytes) {
  const std::optional<PmiLine> pairs = parse_pmi_line(bytes);
  if (!pairs) return;
  require(pairs->contains("cmd"), "a line has no command");
  std::string again;
  for (const auto& [key, value] : *pairs) again.append(key).append("=").append(value).append(" ");
  require(parse_pmi_line(again) == pairs, "a line changes when it is written and read again");
}

/// As the request's body, and as the pickle in it.
void horovod_registration(std::string_view bytes) {
  for (const std::string& body : {std::string(bytes), base64_of(bytes)}) {
    const std::optional<HorovodRegistration> found = decode_horovod_registration(body);
    require(!found || (found->port > 0 && found->key.size() == 32), "a registration is not whole");
  }
}

/// As lines of HVD_HEARTBEAT, as PyTorch's error file, as a Python stack, and as a value for the store.
void worker_text(std::string_view bytes) {
  HeartbeatLog log(0);
  log.feed(bytes, 1);
  require(log.steps(2).done <= static_cast<std::size_t>(std::ranges::count(bytes, '\n')), "a step has no line");
  parse_error_file(bytes);
  parse_python_stack(bytes, "/work");
  require(unpacked(packed({"key", std::string(bytes)})).value == bytes, "a value changes in the store");
}

}  // namespace hvdrun::fuzz
