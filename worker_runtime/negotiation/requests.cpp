#include "worker_runtime/negotiation/requests.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvd::protocol {
template <>
inline constexpr auto kLastValue<Op> = Op::adasum;
template <>
inline constexpr auto kLastValue<Compression> = Compression::bf16;
template <>
inline constexpr auto kLastValue<detail::DataType> = detail::DataType::float64;
}  // namespace hvd::protocol

namespace hvd::detail {

std::size_t Signature::bytes() const {
  std::size_t total = 0;
  for (const TensorShape& tensor : tensors) total += tensor.bytes();
  return total;
}

std::string_view name_of(Kind kind) {
  constexpr std::array<std::string_view, 10> kNames = {
      "allreduce", "allgather",       "broadcast",          "alltoall", "reducescatter",
      "barrier",   "add_process_set", "remove_process_set", "join",     "leaving"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string describe_operation(const std::string& name, Kind kind) {
  if (kind >= Kind::add_set) return std::string(name_of(kind));
  return name.empty() ? fmt::format("an unnamed {}", name_of(kind))
                      : fmt::format("{} {}", name_of(kind), common::quote(name));
}

std::string encode(const std::vector<Request>& requests) { return protocol::encode(requests); }
std::string encode(const Response& response) { return protocol::encode(response); }
std::vector<Request> decode_requests(std::string_view bytes) { return protocol::decode<std::vector<Request>>(bytes); }
Response decode_response(std::string_view bytes) { return protocol::decode<Response>(bytes); }

}  // namespace hvd::detail
