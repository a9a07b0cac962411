#include "worker_runtime/engine/rounds.hpp"

#include <numeric>

namespace hvd::detail {
namespace {

constexpr int kCoordinator = 0;

template <class Container>
Bytes bytes_of(Container& container) {
  return std::as_writable_bytes(std::span(container));
}

/// By rank, on the coordinator; nothing elsewhere.
std::vector<std::vector<Request>> gather_requests(const std::vector<Request>& own, Collectives& ranks, int rank,
                                                  int size) {
  std::string message = own.empty() ? "" : encode(own);
  std::vector<std::size_t> received(size);
  received[rank] = message.size();
  ranks.allgather(bytes_of(received), std::vector(size, sizeof(std::size_t)));
  if (rank != kCoordinator) received.assign(size, 0);
  std::vector<std::size_t> sent(size);
  sent[kCoordinator] = message.size();
  std::string all(std::reduce(received.begin(), received.end()), '\0');
  ranks.alltoall(bytes_of(message), sent, bytes_of(all), received);

  std::vector<std::vector<Request>> requests(rank == kCoordinator ? size : 0);
  std::size_t offset = 0;
  for (std::size_t peer = 0; peer < requests.size(); offset += received[peer++]) {
    if (received[peer] > 0) requests[peer] = decode_requests(std::string_view(all).substr(offset, received[peer]));
  }
  return requests;
}

Response consult_coordinator(Negotiation& negotiation, Collectives& ranks, int rank, int size) {
  std::vector<std::vector<Request>> requests = gather_requests(negotiation.requests(), ranks, rank, size);
  std::string response = rank == kCoordinator ? encode(negotiation.decide(std::move(requests))) : "";
  std::array length = {response.size()};
  ranks.broadcast(bytes_of(length), kCoordinator);
  response.resize(length[0]);
  ranks.broadcast(bytes_of(response), kCoordinator);
  return decode_response(response);
}

}  // namespace

RoundResult hold_round(Negotiation& negotiation, Collectives& ranks, int rank, int size) {
  ranks.meet(negotiation.ready_bits());
  RoundResult result{.count = negotiation.count()};
  if (result.count.needs_coordinator) {
    Response response = consult_coordinator(negotiation, ranks, rank, size);
    result.leavers = response.leavers;
    negotiation.apply(std::move(response));
  }
  result.agreed = negotiation.take_agreed();
  return result;
}

}  // namespace hvd::detail
