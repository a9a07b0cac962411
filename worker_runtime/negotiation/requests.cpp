#include "worker_runtime/negotiation/requests.hpp"

#include <fmt/core.h>

#include <hvd/call.hpp>

#include "common/text.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvd::protocol {
template <>
inline constexpr auto kLastValue<Op> = Op::adasum;
template <>
inline constexpr auto kLastValue<Compression> = Compression::bf16;
template <>
inline constexpr auto kLastValue<DType> = DType::float64;
}  // namespace hvd::protocol

namespace hvd::detail {

std::size_t Signature::bytes() const {
  std::size_t total = 0;
  for (const TensorShape& tensor : tensors) total += tensor.bytes();
  return total;
}

bool Signature::matches(const Signature& other) const {
  if (kind != Kind::allgather || tensors.size() != 1 || other.tensors.size() != 1) return *this == other;
  const auto all_but_rows = [](const Signature& signature) {
    return std::tie(signature.kind, signature.tensors[0].type, signature.tensors[0].row_shape, signature.on_gpu);
  };
  return all_but_rows(*this) == all_but_rows(other);
}

std::string_view name_of(Kind kind) {
  // clang-format off
  static constexpr std::array<std::string_view, static_cast<std::size_t>(Kind::last) + 1> kNames = {
      "allreduce", "reduce", "broadcast", "allgather", "gather", "scatter", "alltoall", "reducescatter", "barrier",
      "send", "recv", "join", "leaving", "add_process_set", "remove_process_set"};
  // clang-format on
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string describe(const std::string& name, const Signature& signature) {
  const Kind kind = signature.kind;
  if (is_point_to_point(kind)) {
    const bool is_any = kind == Kind::recv && signature.root == kAnyRank;
    return fmt::format("{} {}{}", kind == Kind::send ? "send to" : "recv from",
                       is_any ? "any rank" : fmt::format("rank {}", signature.root),
                       signature.tag == 0 ? "" : fmt::format(", tag {}", signature.tag));
  }
  if (!can_have_name(kind)) return std::string(name_of(kind));
  return name.empty() ? fmt::format("an unnamed {}", name_of(kind))
                      : fmt::format("{} {}", name_of(kind), common::quote(name));
}

std::string encode(const std::vector<Request>& requests) { return protocol::encode(requests); }
std::string encode(const Response& response) { return protocol::encode(response); }
void append_encoded(std::string& bytes, const Signature& signature) { protocol::Encoder(bytes).put(signature); }
std::vector<Request> decode_requests(std::string_view bytes) { return protocol::decode<std::vector<Request>>(bytes); }
Response decode_response(std::string_view bytes) { return protocol::decode<Response>(bytes); }

}  // namespace hvd::detail
