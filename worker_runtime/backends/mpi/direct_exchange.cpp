#include "worker_runtime/backends/mpi/direct_exchange.hpp"

#include "worker_runtime/backends/sigpipe_shield.hpp"

namespace hvd::detail {

/// All receives are posted first, or MPI would buffer what a fast peer sends. The sends are not, since MPI keeps the
/// memory of every message that has ever been queued at once.
void DirectExchange::run(std::vector<ConstBytes> outgoing, std::span<const Bytes> incoming) {
  const SigpipeShield shield;
  std::vector<MPI_Request> receiving;
  for (std::size_t peer = 0; peer < incoming.size(); ++peer) {
    if (peer == rank_) continue;
    const auto lock = library_.lock_for_call();
    in_chunks(incoming[peer], message_bytes_, [&](Bytes piece) {
      check_mpi(MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, static_cast<int>(peer), tag_, comm_,
                          &receiving.emplace_back()));
    });
  }
  std::vector<MPI_Request> sending;
  begin_sends(outgoing, sending);
  copy_bytes(incoming[rank_], outgoing[rank_]);
  for (std::vector<MPI_Request> next; !sending.empty(); sending.swap(next)) {
    next.clear();
    begin_sends(outgoing, next);
    library_.finish(sending);
  }
  // MPI_Testall would look at all of them each time.
  for (MPI_Request& request : receiving) library_.finish({&request, 1});
}

void DirectExchange::begin_sends(std::span<ConstBytes> outgoing, std::vector<MPI_Request>& requests) {
  const auto lock = library_.lock_for_call();
  // Each rank begins with another peer.
  for (std::size_t distance = 1; distance < outgoing.size(); ++distance) {
    const std::size_t peer = (rank_ + distance) % outgoing.size();
    if (outgoing[peer].empty()) continue;
    const ConstBytes piece = take_front(outgoing[peer], std::min(outgoing[peer].size(), message_bytes_));
    check_mpi(MPI_Isend(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, static_cast<int>(peer), tag_, comm_,
                        &requests.emplace_back()));
  }
}

}  // namespace hvd::detail
