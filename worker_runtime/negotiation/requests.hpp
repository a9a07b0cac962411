// What ranks ask for, and what the coordinator answers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "worker_runtime/kernels/data_types.hpp"

namespace hvd::detail {

// clang-format off
enum class Kind : std::uint8_t {
  allreduce, allgather, broadcast, alltoall, reducescatter, barrier, add_set, remove_set, join, leave, last = leave
};
// clang-format on

struct TensorShape {
  DataType type = DataType::uint8;
  std::uint64_t count = 0;

  std::size_t bytes() const { return count * size_of(type); }
  bool operator==(const TensorShape&) const = default;
};

/// What the ranks' calls must agree on. Only the counts of an allgather may differ; an alltoall's are left at 0.
struct Signature {
  Kind kind = Kind::barrier;
  std::vector<TensorShape> tensors;
  Op op = Op::sum;
  double prescale = 1;
  double postscale = 1;
  Compression compression = Compression::none;
  int root = 0;
  std::vector<int> ranks;  ///< Of a process set.
  bool on_gpu = false;

  std::size_t bytes() const;
  bool operator==(const Signature&) const = default;
};

struct Request {
  std::string name;  ///< Empty to match by order.
  Signature signature;
  std::string fault;  ///< Why the call is invalid. It is still sent, so that the other ranks fail too and do not wait.
  std::string host;   ///< Only on the way to the coordinator, for its messages.
};

/// An operation that every rank now carries out, or fails.
struct Decision {
  std::string name;
  Signature signature;
  std::vector<std::uint64_t> counts;  ///< Of an allgather, by rank.
  int last_to_join = 0;
  std::string error;
};

/// The coordinator's answer to one round.
struct Response {
  std::vector<Decision> decisions;
  std::vector<std::string> evictions;
  bool cache_suspended = false;  ///< A rank has joined. It would not vote for cached operations, so none may be.
  std::vector<int> leavers;      ///< If there are any, this was the last round.
};

std::string_view name_of(Kind kind);
/// "allreduce 'fc1.weight'", "an unnamed barrier".
std::string describe_operation(const std::string& name, Kind kind);

std::string encode(const std::vector<Request>& requests);
std::string encode(const Response& response);
std::vector<Request> decode_requests(std::string_view bytes);
Response decode_response(std::string_view bytes);

}  // namespace hvd::detail
