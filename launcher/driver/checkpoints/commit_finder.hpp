#pragma once

#include "launcher/driver/checkpoints/checkpoint_disk.hpp"
#include "launcher/driver/checkpoints/commit_holders.hpp"

namespace hvdrun {

/// Gives ranks that resume what they do not hold themselves: a checkpoint, or parts on hosts that have no ranks now.
class CommitFinder : NonMovable {
 public:
  struct Listener {
    std::function<void(const Checkpoint&)> resumed;
    std::function<void(const std::string&)> warn;
  };

  /// `disk` is null without --checkpoint-dir.
  CommitFinder(CheckpointDisk* disk, CommitHolders& holders, Listener listener)
      : disk_(disk), holders_(holders), listener_(std::move(listener)) {
    if (disk != nullptr) checked_ = disk->newest;
  }

  void on(int host, const protocol::CommitQuery& query);
  void on(int host, const protocol::ChunkQuery& query);

 private:
  void compare_with_disk(int host, const protocol::CommitQuery& query, std::optional<protocol::HeldCommit> in_memory);

  CheckpointDisk* disk_;
  CommitHolders& holders_;
  Listener listener_;
  std::optional<Checkpoint> checked_;  ///< The last that has been read through, and found whole.
  protocol::CommitChoice in_memory_;   ///< From the last survey.
};

}  // namespace hvdrun
