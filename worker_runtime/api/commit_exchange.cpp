#include "worker_runtime/api/commit_exchange.hpp"

#include <fmt/core.h>

#include "worker_runtime/protocol/codec.hpp"

namespace hvd::detail {
namespace {

using protocol::HeldCommit;

/// Below those that torch.distributed's monitored barriers take.
constexpr int kCommitTag = kMaxTag - 1024;

/// By rank.
template <class Value>
std::vector<Value> allgather_values(Communicator& world, const Value& own, const std::string& name) {
  const std::string frame = protocol::encode_frame(own);
  const std::vector<std::uint8_t> bytes(frame.begin(), frame.end());
  const std::vector<std::uint8_t> all = world.allgather(std::span(bytes), {.name = name});
  protocol::FrameReader frames;
  frames.feed(std::string(all.begin(), all.end()));
  std::vector<Value> values;
  while (const auto payload = frames.next()) values.push_back(protocol::decode<Value>(*payload));
  return values;
}

void wait_for_all(std::vector<Handle> handles) {
  for (Handle& handle : handles) handle.wait();
}

}  // namespace

NewestCommit::NewestCommit(SessionState& session, protocol::CommitStore& store)
    : session_(session),
      store_(store),
      by_rank_(allgather_values(session.world, protocol::read_commits(store.files()), "hvd.elastic.offers")) {
  protocol::Stamp highest;
  for (const std::vector<HeldCommit>& commits : by_rank_) {
    if (!commits.empty()) highest = std::max(highest, commits.front().stamp);
  }
  if (const auto choice = protocol::choose_commit(by_rank_)) commit_ = choice->commit;
  const bool is_newest = !commit_ || (commit_->is_complete() && commit_->stamp.commits >= highest.commits);
  const int generation = session.membership->generation();
  const bool is_first_run = highest.synced_in != generation;
  if (is_first_run && (!is_newest || session.membership->has_checkpoints())) ask_launcher(is_newest);
  next_stamp_ = {generation, !is_first_run ? highest.commits + 1 : commit_ ? commit_->stamp.commits : 1};
  if (commit_) store.go_back_to(commit_->stamp);
}

void NewestCommit::ask_launcher(bool is_newest) {
  protocol::CommitAnswer own;
  if (session_.world.rank() == 0) {
    const bool is_agreed = commit_ && commit_->stamp.is_agreed();
    own = session_.membership->find_commit({.of_ranks = is_agreed ? commit_ : std::nullopt, .is_newest = is_newest});
  }
  session_.membership->launcher_barrier("asked");
  const protocol::CommitAnswer answer = allgather_values(session_.world, own, "hvd.elastic.answer").front();
  if (!answer.error.empty()) throw Error(answer.error);
  if (answer.better) commit_ = answer.better;
}

std::optional<int> NewestCommit::holder_of(int part) const {
  const auto has_part = [&](const HeldCommit& held) {
    return held.stamp == commit_.value().stamp && held.index_of(part);
  };
  for (int rank = 0; rank < std::ssize(by_rank_); ++rank) {
    if (std::ranges::any_of(by_rank_[rank], has_part)) return rank;
  }
  return std::nullopt;
}

std::size_t NewestCommit::size_of(int part) const {
  const std::optional<std::size_t> index = commit_ ? commit_->index_of(part) : std::nullopt;
  if (!commit_ || !index) throw UsageError(fmt::format("the commit has no part for rank {}", part));
  return commit_->parts[*index].bytes;
}

Bytes NewestCommit::broadcast(int part, const std::function<Bytes(std::size_t)>& room) {
  Communicator& world = session_.world;
  const std::size_t size = size_of(part);
  const protocol::Stamp stamp = commit_.value().stamp;
  const std::optional<int> holder = holder_of(part);
  const Bytes bytes = holder == world.rank() ? store_.find(stamp, part).value() : room(size);
  if (!holder && world.rank() == 0) session_.membership->fetch_part(stamp, part, bytes);
  // The launcher's link can be slow, and the wait for it is no stall.
  if (!holder) session_.membership->launcher_barrier("fetched");
  world.broadcast(bytes, holder.value_or(0), {.name = "hvd.elastic.state"});
  return bytes;
}

Bytes NewestCommit::read(int part, const std::function<Bytes(std::size_t)>& room) {
  struct Wish {
    int part = 0;
    bool has_it = false;
  };
  Communicator& world = session_.world;
  const std::size_t size = size_of(part);
  const protocol::Stamp stamp = commit_.value().stamp;
  const std::optional<Bytes> own = store_.find(stamp, part);
  const std::vector<Wish> wishes = allgather_values(world, Wish{part, own.has_value()}, "hvd.elastic.wishes");
  if (std::ranges::all_of(wishes, &Wish::has_it)) return own.value();
  if (std::ranges::count(wishes, part, &Wish::part) == world.size()) return broadcast(part, room);

  const Bytes bytes = own ? *own : room(size);
  std::vector<Handle> transfers;
  for (int rank = 0; rank < world.size(); ++rank) {
    const std::optional<int> holder = wishes[rank].has_it ? std::nullopt : holder_of(wishes[rank].part);
    if (holder && rank == world.rank()) transfers.push_back(world.recv_async(bytes, *holder, kCommitTag));
    if (holder == world.rank())
      transfers.push_back(world.send_async(store_.find(stamp, wishes[rank].part).value(), rank, kCommitTag));
  }
  wait_for_all(std::move(transfers));
  if (!holder_of(part)) session_.membership->fetch_part(stamp, part, bytes);
  session_.membership->launcher_barrier("fetched");
  return bytes;
}

void copy_to_next_host(SessionState& session, protocol::CommitStore& store) {
  Communicator& world = session.world;
  const Topology& topology = session.membership->world().topology();
  const int hosts = topology.host_count();
  if (hosts == 1) return;
  const std::vector<int>& next = topology.ranks_by_host[(topology.host + 1) % hosts];
  const std::vector<int>& before = topology.ranks_by_host[(topology.host + hosts - 1) % hosts];
  const int receiver = next[topology.local_rank % next.size()];
  std::vector<int> senders;
  for (std::size_t i = topology.local_rank; i < before.size(); i += topology.local_ranks().size())
    senders.push_back(before[i]);

  const std::array own_size = {static_cast<std::int64_t>(store.drafted(world.rank()).size())};
  const std::vector<std::int64_t> sizes = world.allgather(std::span(own_size), {.name = "hvd.elastic.sizes"});
  for (const int sender : senders) store.add_part(sender, sizes[sender]);
  std::vector<Handle> transfers;
  transfers.reserve(senders.size() + 1);
  for (const int sender : senders) transfers.push_back(world.recv_async(store.drafted(sender), sender, kCommitTag));
  transfers.push_back(world.send_async(store.drafted(world.rank()), receiver, kCommitTag));
  wait_for_all(std::move(transfers));
}

}  // namespace hvd::detail
