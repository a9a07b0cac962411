#include "launcher/agent/commits/commit_server.hpp"

#include <algorithm>

#include "launcher/checkpoints/part_file.hpp"

namespace hvdrun {
namespace {

using namespace std::chrono_literals;
using protocol::HeldCommit;

constexpr auto kCommitWait = 1s;
constexpr const char* kOverwritten = "the commit is no longer in memory";

/// A small part is copied at once, so that its worker need not take up a third file.
struct PartSource {
  protocol::Part part;
  SharedStore store;
  std::optional<std::string> copy;
};

std::uint32_t write_part(const std::string& directory, protocol::Stamp stamp, const PartSource& source) {
  constexpr std::uint64_t kBlockBytes = 1 << 20;
  ChecksummedFile file(part_path(directory, source.part.rank));
  for (std::uint64_t offset = 0; offset < source.part.bytes; offset += kBlockBytes) {
    const std::optional<std::string> block =
        source.store ? protocol::read_part(*source.store, {0, stamp, source.part.rank, offset}, kBlockBytes)
                     : source.copy;
    if (!block) throw std::runtime_error(kOverwritten);
    file.append(*block);
  }
  return file.finish();
}

}  // namespace

void CommitServer::on(const wire::CommitSurvey& survey) {
  if (!survey.pins) return agent_.send(make_offer(survey));
  on(wire::ReleaseCommits{});
  for (const auto& [files, is_in_use] : stores_.list()) {
    const std::vector<HeldCommit> commits = protocol::read_commits(*files);
    if (commits.empty()) continue;
    protocol::pin_commit(*files, survey.wanted.value_or(commits.front().stamp));
    pinned_.push_back(files);
  }
  offer_when_ready(survey, Timer::Clock::now() + kCommitWait);
}

void CommitServer::offer_when_ready(const wire::CommitSurvey& survey, Timer::Clock::time_point deadline) {
  const auto is_behind = [&](const CommitStores::Listed& store) {
    const std::vector<HeldCommit> commits = protocol::read_commits(*store.files);
    return store.is_in_use && !commits.empty() && commits.front().stamp < survey.wanted;
  };
  if (is_final_ || Timer::Clock::now() >= deadline || std::ranges::none_of(stores_.list(), is_behind))
    return agent_.send(make_offer(survey));
  poll_.after(5ms, [this, survey, deadline] { offer_when_ready(survey, deadline); });
}

wire::CommitOffer CommitServer::make_offer(const wire::CommitSurvey& survey) const {
  wire::CommitOffer offer{.id = survey.id, .is_final = is_final_};
  for (const auto& [files, is_in_use] : stores_.list()) {
    const std::optional<protocol::Stamp> pinned = protocol::pinned_commit(*files);
    for (HeldCommit& commit : protocol::read_commits(*files)) {
      if (!commit.stamp.is_agreed()) continue;
      offer.newest = std::max(offer.newest, commit.stamp);
      if (!survey.pins || !is_in_use || is_final_ || commit.stamp == pinned) offer.commits.push_back(std::move(commit));
    }
  }
  return offer;
}

void CommitServer::on(const wire::SaveParts& order) {
  std::vector<PartSource> sources;
  std::vector<SharedStore> needed;
  for (const protocol::Part& part : order.parts) {
    PartSource& source = sources.emplace_back(PartSource{part});
    for (const SharedStore& files : pinned_) {
      std::optional<std::string> start =
          protocol::read_part(*files, {0, order.stamp, part.rank}, protocol::kChunkBytes);
      // One that is only found there by chance could be overwritten.
      if (!start || (source.store && protocol::pinned_commit(*files) != order.stamp)) continue;
      if (start->size() == part.bytes) {
        source.copy = copies_[{order.stamp, part.rank}] = std::move(*start);
        break;
      }
      source.store = sources_[{order.stamp, part.rank}] = files;
    }
    if (source.store) needed.push_back(source.store);
  }
  release_all_but(needed);
  if (sources.empty()) return;
  mailbox_.offload([this, order, sources = std::move(sources)]() -> Callback {
    wire::PartsSaved saved{order.directory, ::access(order.directory.c_str(), W_OK) == 0};
    try {
      for (const PartSource& source : saved.sees_directory ? sources : std::vector<PartSource>())
        saved.checksums.push_back(write_part(order.directory, order.stamp, source));
    } catch (const std::exception& error) {
      saved.error = error.what();
      saved.was_overwritten = saved.error == kOverwritten;
    }
    return [this, saved] { agent_.send(saved); };
  });
}

void CommitServer::on(const protocol::ChunkQuery& query) {
  const std::pair key(query.stamp, query.part);
  if (query.offset == 0 && copies_.contains(key)) return agent_.send(protocol::Chunk{query, copies_.at(key)});
  const std::vector<CommitStores::Listed> stores =
      sources_.contains(key) ? std::vector<CommitStores::Listed>{{sources_.at(key)}} : stores_.list();
  for (const CommitStores::Listed& store : stores) {
    if (auto bytes = protocol::read_part(*store.files, query, protocol::kChunkBytes))
      return agent_.send(protocol::Chunk{query, std::move(*bytes)});
  }
  agent_.send(protocol::Chunk{query, "", kOverwritten});
}

void CommitServer::on(const wire::ReleaseCommits& release) {
  poll_.cancel();
  sources_.clear();
  copies_.clear();
  release_all_but({});
  if (release.may_exit && handed_over_) std::exchange(handed_over_, {})();
}

void CommitServer::release_all_but(const std::vector<SharedStore>& needed) {
  for (const SharedStore& files : std::exchange(pinned_, needed)) {
    if (std::ranges::count(needed, files) == 0) protocol::pin_commit(*files, std::nullopt);
  }
}

void CommitServer::hand_over(Callback done) {
  if (has_lost_driver_) return done();
  is_final_ = true;
  handed_over_ = std::move(done);
  agent_.send(wire::CommitsFinal{});
}

void CommitServer::driver_lost() {
  has_lost_driver_ = true;
  on(wire::ReleaseCommits{.may_exit = true});
}

}  // namespace hvdrun
