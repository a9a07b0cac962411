#include "tests/gpu_double/nccl_calls.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "tests/gpu_double/device.hpp"

namespace gpu_double {
namespace {

/// As in NCCL, min and max drop a NaN.
template <class T, class Number = T>
void combine(std::string& total, std::string_view next, ncclRedOp_t op) {
  for (std::size_t at = 0; at < total.size(); at += sizeof(T)) {
    std::array<T, 2> pair{};
    std::memcpy(static_cast<void*>(pair.data()), &total[at], sizeof(T));
    std::memcpy(static_cast<void*>(&pair[1]), &next[at], sizeof(T));
    const auto a = static_cast<Number>(pair[0]);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    const auto b = static_cast<Number>(pair[1]);  // NOLINT(bugprone-signed-char-misuse)
    const bool prefers_b = std::isnan(a) || (op == ncclMin ? b < a : b > a);
    const auto result = static_cast<T>(op == ncclSum ? a + b : op == ncclProd ? a * b : prefers_b ? b : a);
    std::memcpy(&total[at], &result, sizeof result);
  }
}

struct Type {
  std::size_t width;
  void (*combine)(std::string&, std::string_view, ncclRedOp_t);
};

const Type& type_of(const Call& call) {
  static const std::array<Type, 10> types = {{{1, combine<std::int8_t, int>},
                                              {1, combine<std::uint8_t, int>},
                                              {4, combine<std::int32_t, long>},
                                              {4, combine<std::uint32_t>},
                                              {8, combine<std::int64_t>},
                                              {8, combine<std::uint64_t>},
                                              {2, combine<__half, float>},
                                              {4, combine<float>},
                                              {8, combine<double>},
                                              {2, combine<__nv_bfloat16, float>}}};
  require(call.type < types.size() && call.op <= ncclMin, "a type or an op that NCCL does not have");
  return types.at(call.type);
}

std::string read_device(const void* address, std::size_t bytes) {
  const std::span<std::byte> found = device_bytes(address, bytes);
  return {reinterpret_cast<const char*>(found.data()), found.size()};
}

void write_device(void* address, std::string_view bytes) {
  if (!bytes.empty()) std::memcpy(device_bytes(address, bytes.size()).data(), bytes.data(), bytes.size());
}

/// A message is the call's text, a line end, and the bytes.
std::string_view payload_of(const std::string& message, const Call& call) {
  const std::string text = message.substr(0, message.find('\n'));
  if (text != call.text()) breach("calls differ between ranks: " + text + " against " + call.text());
  return std::string_view(message).substr(text.size() + 1);
}

void check_overlap(const Call& call, std::size_t bytes, int rank, int size) {
  const auto* input = static_cast<const char*>(call.input);
  const auto* output = static_cast<const char*>(call.output);
  const std::size_t input_blocks = call.kind == Call::kReduceScatter ? size : 1;
  const std::size_t output_blocks = call.kind == Call::kAllGather ? size : 1;
  if (output + output_blocks * bytes <= input || input + input_blocks * bytes <= output) return;
  require(input + (input_blocks > 1 ? rank * bytes : 0) == output + (output_blocks > 1 ? rank * bytes : 0),
          "buffers overlap, and are not in place");
}

void run_collective(const Call& call, Mesh& mesh, int rank, int size) {
  const std::size_t bytes = call.count * type_of(call).width;
  check_overlap(call, bytes, rank, size);
  std::map<int, std::string> outgoing;
  std::set<int> everyone;
  for (int peer = 0; peer < size; ++peer) {
    const bool sends =
        (call.kind != Call::kBroadcast || rank == call.peer) && (call.kind != Call::kReduce || peer == call.peer);
    const auto* input = static_cast<const char*>(call.input) + (call.kind == Call::kReduceScatter ? peer * bytes : 0);
    outgoing[peer] = call.text() + "\n" + read_device(input, sends ? bytes : 0);
    everyone.insert(peer);
  }
  std::string result;
  for (const auto& [peer, message] : mesh.exchange(std::move(outgoing), everyone)) {
    const std::string_view payload = payload_of(message, call);
    if (result.empty() || call.kind >= Call::kBroadcast) {
      result += payload;
    } else {
      type_of(call).combine(result, payload, call.op);
    }
  }
  write_device(call.output, result);
}

}  // namespace

std::string Call::text() const {
  constexpr std::array kNames = {"AllReduce", "Reduce",   "ReduceScatter", "Broadcast",
                                 "AllGather", "SendRecv", "SendRecv"};
  return std::string(kNames.at(kind)) + " " + std::to_string(count) + " type " + std::to_string(type) + " op " +
         std::to_string(op) + " root " + std::to_string(kind < kSend ? peer : 0);
}

void carry_out(std::span<const Call> calls, Mesh& mesh, int rank, int size) {
  std::map<int, std::string> outgoing;
  std::set<int> senders;
  for (const Call& call : calls) {
    require(call.peer >= 0 && call.peer < size, "no such rank");
    if (call.kind < Call::kSend) run_collective(call, mesh, rank, size);
    if (call.kind == Call::kSend)
      outgoing[call.peer] = call.text() + "\n" + read_device(call.input, call.count * type_of(call).width);
    if (call.kind == Call::kRecv) senders.insert(call.peer);
  }
  const std::map<int, std::string> incoming = mesh.exchange(std::move(outgoing), senders);
  for (const Call& call : calls) {
    if (call.kind == Call::kRecv) write_device(call.output, payload_of(incoming.at(call.peer), call));
  }
}

}  // namespace gpu_double
