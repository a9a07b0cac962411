#pragma once

#include "launcher/checkpoints/part_file.hpp"
#include "launcher/driver/checkpoints/checkpoint_disk.hpp"
#include "launcher/driver/checkpoints/commit_holders.hpp"

namespace hvdrun {

/// Writes one pinned commit as a checkpoint. Each host writes its parts itself, or sends them.
class CheckpointWrite : public std::enable_shared_from_this<CheckpointWrite> {
 public:
  struct Result {
    std::string error;           ///< Empty if the disk has a new checkpoint.
    bool is_disks_fault = true;  ///< If not, a host or its commit has gone, and another attempt may succeed.
    int direct_hosts = 0;        ///< Those that have written their parts themselves.
  };

  CheckpointWrite(CheckpointDisk& disk, CommitHolders& holders, protocol::CommitChoice choice,
                  std::function<void(const Result&)> done);

  void start();
  void on(int host, const wire::PartsSaved& saved);
  void host_lost(int host);

 private:
  /// The file is for the disk's thread.
  struct Download {
    std::size_t index = 0;
    std::uint64_t asked = 0;
    std::uint64_t written = 0;
    std::optional<ChecksummedFile> file;
  };

  void send_orders(const std::string& directory);
  void download_next(int host);
  void ask_for_chunk(int host, const std::shared_ptr<Download>& download);
  void write_chunk(int host, const std::shared_ptr<Download>& download, protocol::Chunk chunk);
  void host_done(int host);
  void run_on_disk(std::function<Callback(CheckpointDirectory&)> work);
  void fail(const std::string& why, bool is_disks_fault);

  CheckpointDisk& disk_;
  CommitHolders& holders_;
  Manifest manifest_;
  std::map<int, std::deque<std::size_t>> missing_;  ///< By host, the indices of its parts that are not on the disk.
  std::string directory_;
  Result result_;
  std::function<void(const Result&)> done_;
};

}  // namespace hvdrun
