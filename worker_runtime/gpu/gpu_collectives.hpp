// A group's collectives on one GPU stream. NCCL knows the machines' topology itself, so the staged algorithms, which
// are laid out as in cpu/hierarchical_collectives.hpp, are used only when a flag asks for them.
#pragma once

#include <functional>
#include <vector>

#include "worker_runtime/backends/gpu.hpp"
#include "worker_runtime/session/topology.hpp"
#include "worker_runtime/session/tunables.hpp"

namespace hvd::detail {

/// Cuts `data` into one block for each rank.
std::vector<Piece> pieces_by_rank(Bytes data, Sizes blocks);

class GpuCollectives : common::NonMovable {
 public:
  /// Every rank of the group calls it at the same time, with the members of its own new communicator, or with none.
  using Connect = std::function<std::unique_ptr<GpuCommunicator>(const std::vector<int>& members)>;

  explicit GpuCollectives(const Topology& topology) : topology_(topology) {}

  void open(const SharedTunables& tunables, const Connect& connect);
  /// Gives up its communicators, for the caller to abort.
  std::vector<std::unique_ptr<GpuCommunicator>> release();
  void check();

  GpuCommunicator& all() { return *all_; }
  /// `result` may be `input`, which is otherwise only read.
  void allreduce(Bytes input, Bytes result, Reduction reduction);
  /// By rank, side by side.
  void allgather(Pieces pieces);

  /// For the log.
  std::string_view allreduce_algorithm() const { return slices_ == 0 ? "" : slices_ == 1 ? "hierarchical" : "torus"; }
  std::string_view allgather_algorithm() const { return stages_allgather_ ? "hierarchical" : ""; }

 private:
  const Topology& topology_;
  int slices_ = 0;
  bool stages_allgather_ = false;
  std::unique_ptr<GpuCommunicator> all_;
  std::unique_ptr<GpuCommunicator> local_;
  std::unique_ptr<GpuCommunicator> cross_;
};

}  // namespace hvd::detail
