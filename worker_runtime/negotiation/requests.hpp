// What ranks ask for, and what the coordinator answers.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "common/small_vector.hpp"
#include "worker_runtime/kernels/dtypes.hpp"

namespace hvd::detail {

/// Up to `join`, as CallKind.
// clang-format off
enum class Kind : std::uint8_t {
  allreduce, reduce, broadcast, allgather, gather, scatter, alltoall, reducescatter, barrier, send, recv, join,
  leave, add_set, remove_set, last = remove_set
};
// clang-format on

constexpr bool can_have_name(Kind kind) { return kind <= Kind::barrier; }
constexpr bool is_point_to_point(Kind kind) { return kind == Kind::send || kind == Kind::recv; }
constexpr bool is_join_or_leave(Kind kind) { return kind == Kind::join || kind == Kind::leave; }
constexpr bool is_reduction(Kind kind) { return kind <= Kind::reduce || kind == Kind::reducescatter; }
constexpr bool has_root(Kind kind) {
  return kind == Kind::reduce || kind == Kind::broadcast || kind == Kind::gather || kind == Kind::scatter;
}

/// The collective that carries it out. A reduce is an allreduce whose result only the root keeps; a gather and a
/// scatter are alltoalls in which only the root receives, or sends.
constexpr Kind transfer_kind(Kind kind) {
  if (kind == Kind::reduce) return Kind::allreduce;
  return kind == Kind::gather || kind == Kind::scatter ? Kind::alltoall : kind;
}

struct TensorShape {
  DType type = DType::uint8;
  std::uint64_t rows = 0;
  std::vector<std::uint64_t> row_shape;

  /// In values.
  std::size_t row_size() const {
    return std::reduce(row_shape.begin(), row_shape.end(), std::size_t{1}, std::multiplies());
  }
  std::size_t count() const { return rows * row_size(); }
  std::size_t row_bytes() const { return row_size() * size_of(type); }
  std::size_t bytes() const { return rows * row_bytes(); }
  bool operator==(const TensorShape&) const = default;
};

// NOLINTBEGIN(bugprone-exception-escape): moving a small_vector to one of its own capacity allocates nothing.

/// What the ranks' calls must agree on. Only the rows of an allgather may differ; those of an alltoall, a gather and a
/// scatter are left at 0.
struct Signature {
  Kind kind = Kind::barrier;
  common::SmallVector<TensorShape> tensors;
  Op op = Op::sum;
  double prescale = 1;
  double postscale = 1;
  Compression compression = Compression::none;
  int root = 0;            ///< Or the peer of a send or a recv.
  int tag = 0;             ///< Or the id of the process set to remove.
  std::vector<int> ranks;  ///< Of a process set.
  bool on_gpu = false;

  std::size_t bytes() const;
  /// Whether the two can be calls of one collective.
  bool matches(const Signature& other) const;
  bool operator==(const Signature&) const = default;
};

struct Request {
  std::string name;  ///< Empty to match by order.
  Signature signature;
  /// Why the call is invalid. It is still sent, so that the other ranks fail too and do not wait.
  std::string call_error;
  std::string host;  ///< Only on the way to the coordinator, for its messages.
};

/// An operation that every rank now carries out, or fails.
struct Decision {
  std::string name;
  Signature signature;
  std::vector<std::uint64_t> rows;  ///< Of an allgather, by rank.
  int last_to_join = 0;
  std::string error;
};

// NOLINTEND(bugprone-exception-escape)

/// The coordinator's answer to one round.
struct Response {
  std::vector<Decision> decisions;
  std::vector<std::string> evictions;
  bool cache_suspended = false;    ///< A rank has joined. It sets no bits for cached operations, so none may be.
  std::vector<int> leaving_ranks;  ///< If there are any, this was the last round.
};

std::string_view name_of(Kind kind);
/// "allreduce 'fc1.weight'", "an unnamed barrier", "recv from rank 1".
std::string describe(const std::string& name, const Signature& signature);
inline std::string describe(const Request& request) { return describe(request.name, request.signature); }

std::string encode(const std::vector<Request>& requests);
std::string encode(const Response& response);
void append_encoded(std::string& bytes, const Signature& signature);
std::vector<Request> decode_requests(std::string_view bytes);
Response decode_response(std::string_view bytes);

}  // namespace hvd::detail
