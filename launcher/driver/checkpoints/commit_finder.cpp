#include "launcher/driver/checkpoints/commit_finder.hpp"

#include "launcher/checkpoints/part_file.hpp"

namespace hvdrun {

void CommitFinder::on(int host, const protocol::CommitQuery& query) {
  if (query.is_newest) return compare_with_disk(host, query, query.of_ranks);
  holders_.survey({}, true, [this, host, query](const CommitOffers& offers) {
    const std::optional<protocol::CommitChoice> choice = offers.choose();
    in_memory_ = choice.value_or(protocol::CommitChoice{});
    compare_with_disk(host, query, choice ? choice->commit : query.of_ranks);
  });
}

void CommitFinder::compare_with_disk(int host, const protocol::CommitQuery& query,
                                     std::optional<protocol::HeldCommit> in_memory) {
  const std::uint64_t complete = in_memory && in_memory->is_complete() ? in_memory->stamp.commits : 0;
  if (disk_ == nullptr || !disk_->newest || disk_->newest->manifest.commit.stamp.commits <= complete)
    return holders_.send(host, protocol::CommitAnswer{query.worker, std::move(in_memory)});
  if (checked_ && checked_->path == disk_->newest->path) {
    listener_.resumed(*checked_);
    return holders_.send(host, protocol::CommitAnswer{query.worker, disk_->newest->manifest.commit});
  }
  const auto check = [this, host, query, in_memory](CheckpointDirectory& directory) -> Callback {
    std::vector<std::string> warnings;
    const auto whole = directory.newest_whole([&](const std::string& text) { warnings.push_back(text); });
    if (!whole) throw std::runtime_error("the job's checkpoints have been removed");
    return [this, host, query, in_memory, whole, warnings] {
      for (const std::string& text : warnings) listener_.warn(text);
      checked_ = whole;
      if (disk_->newest.value().path != whole->path) disk_->newest = whole;
      compare_with_disk(host, query, in_memory);
    };
  };
  disk_->run(check, [this, host, worker = query.worker](const std::string& why) {
    holders_.send(host, protocol::CommitAnswer{.worker = worker, .error = why});
  });
}

void CommitFinder::on(int host, const protocol::ChunkQuery& query) {
  const auto answer = [this, host](protocol::Chunk chunk) { holders_.send(host, std::move(chunk)); };
  if (checked_ && query.stamp == checked_->manifest.commit.stamp) {
    const auto read = [answer, query, path = part_path(checked_->path, query.part)](const CheckpointDirectory&) {
      return std::bind_front(answer, protocol::Chunk{query, read_file_at(path, query.offset, protocol::kChunkBytes)});
    };
    return disk_->run(read, [answer, query](const std::string& why) { answer({query, "", why}); });
  }
  const std::optional<std::size_t> index = in_memory_.commit.index_of(query.part);
  if (!index || query.stamp != in_memory_.commit.stamp) return answer({query, "", "no host has it"});
  holders_.read(in_memory_.holders[*index], query, answer);
}

}  // namespace hvdrun
