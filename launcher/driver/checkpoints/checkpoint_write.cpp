#include "launcher/driver/checkpoints/checkpoint_write.hpp"

#include "common/text.hpp"

namespace hvdrun {

CheckpointWrite::CheckpointWrite(CheckpointDisk& disk, CommitHolders& holders, protocol::CommitChoice choice,
                                 std::function<void(const Result&)> done)
    : disk_(disk),
      holders_(holders),
      manifest_{std::move(choice.commit), std::vector<std::uint32_t>(choice.holders.size())},
      done_(std::move(done)) {
  for (std::size_t index = 0; index < choice.holders.size(); ++index) missing_[choice.holders[index]].push_back(index);
}

void CheckpointWrite::start() {
  run_on_disk([self = shared_from_this()](CheckpointDirectory& directory) -> Callback {
    return [self, path = directory.begin()] { self->send_orders(path); };
  });
}

void CheckpointWrite::send_orders(const std::string& directory) {
  directory_ = directory;
  if (!result_.error.empty())
    return run_on_disk([directory](const CheckpointDirectory&) -> Callback {
      CheckpointDirectory::discard(directory);
      return [] {};
    });
  for (const int host : holders_.hosts()) {
    wire::SaveParts order{directory, manifest_.commit.stamp};
    if (missing_.contains(host)) {
      for (const std::size_t index : missing_.at(host)) order.parts.push_back(manifest_.commit.parts[index]);
    }
    holders_.send(host, order);
  }
}

void CheckpointWrite::on(int host, const wire::PartsSaved& saved) {
  if (!result_.error.empty() || saved.directory != directory_ || !missing_.contains(host)) return;
  if (!saved.sees_directory) return download_next(host);
  const std::deque<std::size_t>& indices = missing_.at(host);
  if (saved.checksums.size() != indices.size()) return fail(printable(saved.error, 4096), !saved.was_overwritten);
  for (std::size_t i = 0; i < indices.size(); ++i) manifest_.checksums[indices[i]] = saved.checksums[i];
  ++result_.direct_hosts;
  host_done(host);
}

void CheckpointWrite::host_lost(int host) {
  if (missing_.contains(host)) fail("a host that held the commit is lost", false);
}

void CheckpointWrite::download_next(int host) {
  std::deque<std::size_t>& indices = missing_.at(host);
  if (indices.empty()) return host_done(host);
  const auto download = std::make_shared<Download>(Download{indices.front()});
  indices.pop_front();
  for (std::uint64_t count = 0; count < protocol::kChunksInFlight; ++count) ask_for_chunk(host, download);
}

void CheckpointWrite::ask_for_chunk(int host, const std::shared_ptr<Download>& download) {
  const protocol::Part& part = manifest_.commit.parts[download->index];
  // A part without bytes has one chunk too.
  if (download->asked >= std::max<std::uint64_t>(part.bytes, 1)) return;
  holders_.read(host, {0, manifest_.commit.stamp, part.rank, download->asked},
                [self = shared_from_this(), host, download](protocol::Chunk chunk) {
                  self->write_chunk(host, download, std::move(chunk));
                });
  download->asked += protocol::kChunkBytes;
}

void CheckpointWrite::write_chunk(int host, const std::shared_ptr<Download>& download, protocol::Chunk chunk) {
  if (!result_.error.empty()) return;
  const protocol::Part& part = manifest_.commit.parts[download->index];
  if (!chunk.error.empty()) return fail(printable(chunk.error), false);
  if (chunk.bytes.size() != std::min(protocol::kChunkBytes, part.bytes - download->written))
    return fail("the commit has changed size", false);
  download->written += chunk.bytes.size();
  run_on_disk([self = shared_from_this(), host, download, bytes = std::move(chunk.bytes),
               path = part_path(directory_, part.rank),
               is_last = download->written == part.bytes](const CheckpointDirectory&) -> Callback {
    if (!download->file) download->file.emplace(path);
    download->file->append(bytes);
    return [self, host, download, checksum = is_last ? std::optional(download->file->finish()) : std::nullopt] {
      if (!self->result_.error.empty()) return;
      if (!checksum) return self->ask_for_chunk(host, download);
      self->manifest_.checksums[download->index] = *checksum;
      self->download_next(host);
    };
  });
}

void CheckpointWrite::host_done(int host) {
  missing_.erase(host);
  if (!missing_.empty()) return;
  run_on_disk(
      [self = shared_from_this(), path = directory_, manifest = manifest_](CheckpointDirectory& directory) -> Callback {
        return [self, checkpoint = directory.finish(path, manifest)] {
          self->disk_.newest = checkpoint;
          self->done_(self->result_);
        };
      });
}

void CheckpointWrite::run_on_disk(std::function<Callback(CheckpointDirectory&)> work) {
  disk_.run(std::move(work), [self = shared_from_this()](const std::string& why) { self->fail(why, true); });
}

void CheckpointWrite::fail(const std::string& why, bool is_disks_fault) {
  if (!result_.error.empty()) return;
  result_ = {why.empty() ? "an agent has not saved its parts" : why, is_disks_fault};
  run_on_disk([self = shared_from_this(), path = directory_](const CheckpointDirectory&) -> Callback {
    CheckpointDirectory::discard(path);
    return [self] { self->done_(self->result_); };
  });
}

}  // namespace hvdrun
