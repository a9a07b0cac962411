#include "worker_runtime/gpu/gpu_collectives.hpp"

#include <algorithm>
#include <numeric>

namespace hvd::detail {
namespace {

void add_joined(std::vector<Piece>& pieces, Piece next) {
  if (!pieces.empty() && pieces.back().rank == next.rank &&
      std::to_address(pieces.back().data.end()) == next.data.data()) {
    pieces.back().data = {pieces.back().data.data(), pieces.back().data.size() + next.data.size()};
  } else {
    pieces.push_back(next);
  }
}

}  // namespace

std::vector<Piece> pieces_by_rank(Bytes data, Sizes blocks) {
  std::vector<Piece> pieces;
  pieces.reserve(blocks.size());
  for (const std::size_t block : blocks) pieces.push_back({take_front(data, block), static_cast<int>(pieces.size())});
  return pieces;
}

void GpuCollectives::open(const SharedTunables& tunables, const Connect& connect) {
  std::vector<int> everyone(topology_.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  all_ = connect(everyone);
  if (topology_.host_count() == 1 || topology_.host_count() == topology_.size) return;
  if (tunables.hierarchical_allreduce == Choice::on) slices_ = 1;
  if (tunables.torus_allreduce == Choice::on) slices_ = topology_.min_local_size;
  stages_allgather_ = tunables.hierarchical_allgather == Choice::on;
  if (slices_ == 0 && !stages_allgather_) return;
  local_ = connect(topology_.local_ranks());
  cross_ = connect(topology_.local_rank < std::max(slices_, 1) ? topology_.cross_ranks() : std::vector<int>{});
}

std::vector<std::unique_ptr<GpuCommunicator>> GpuCollectives::release() {
  std::vector<std::unique_ptr<GpuCommunicator>> released;
  for (std::unique_ptr<GpuCommunicator>* ranks : {&all_, &local_, &cross_}) {
    if (*ranks) released.push_back(std::move(*ranks));
  }
  return released;
}

void GpuCollectives::check() {
  for (GpuCommunicator* ranks : {all_.get(), local_.get(), cross_.get()}) {
    if (ranks != nullptr) ranks->check();
  }
}

void GpuCollectives::allreduce(Bytes input, Bytes result, Reduction reduction) {
  if (slices_ == 0) return all_->allreduce(input, result, reduction);
  const std::size_t width = size_of(reduction.type);
  std::vector<Piece> inputs;
  std::vector<Piece> results;
  for (int slice = 0; slice < slices_; ++slice) {
    const Partition share(input.size() / width, slices_, slice);
    inputs.push_back({share.of(input, width), slice});
    results.push_back({share.of(result, width), slice});
  }
  const Bytes own = cross_ ? results[topology_.local_rank].data : Bytes();
  local_->reduce(inputs, own, reduction);
  if (cross_) cross_->allreduce(own, own, reduction);
  local_->broadcast(results);
}

void GpuCollectives::allgather(Pieces pieces) {
  if (!stages_allgather_) return all_->broadcast(pieces);
  std::vector<Piece> own;
  std::vector<Piece> by_host;
  std::vector<Piece> foreign;
  for (int host = 0; host < topology_.host_count(); ++host) {
    for (const int rank : topology_.ranks_by_host[host]) {
      add_joined(by_host, {pieces[rank].data, host});
      if (host == topology_.host) own.push_back({pieces[rank].data, static_cast<int>(own.size())});
      if (host != topology_.host) add_joined(foreign, {pieces[rank].data, 0});
    }
  }
  local_->broadcast(own);
  if (topology_.local_rank == 0) cross_->broadcast(by_host);
  local_->broadcast(foreign);
}

}  // namespace hvd::detail
