#include "worker_runtime/protocol/commit_store.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <functional>

#include "common/files.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvd::protocol {
namespace {

constexpr std::size_t kStoreHeaderBytes = 4096;
constexpr std::size_t kPartAlignment = 64;
constexpr int kCommitBits = 40;

struct StoreHeader {
  std::atomic<std::uint64_t> stamp;
  std::atomic<std::uint64_t> pinned;  ///< Only in the first file.
  std::atomic<std::uint64_t> description_offset;
  std::atomic<std::uint64_t> description_bytes;
};

/// 0 means that there is no commit.
std::uint64_t pack(Stamp stamp) {
  return (static_cast<std::uint64_t>(stamp.synced_in + 2) << kCommitBits) + stamp.commits;
}

std::optional<Stamp> unpack(std::uint64_t word) {
  if (word == 0) return std::nullopt;
  return Stamp{static_cast<int>(word >> kCommitBits) - 2, word & ((std::uint64_t{1} << kCommitBits) - 1)};
}

/// In the file, of what follows this many parts.
std::uint64_t offset_after(const HeldCommit& commit, std::size_t parts) {
  std::uint64_t offset = kStoreHeaderBytes;
  for (const Part& part : std::span(commit.parts).first(parts))
    offset += (part.bytes + kPartAlignment - 1) / kPartAlignment * kPartAlignment;
  return offset;
}

/// One file, as another process than its writer sees it. What it has read is valid if is_unchanged() afterwards.
class SideReader {
 public:
  explicit SideReader(const common::UniqueFd& file) : file_(file.get()) {}

  std::optional<Stamp> stamp() const { return unpack(stamp_); }
  bool is_unchanged() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return header().stamp == stamp_;
  }

  std::optional<HeldCommit> contents() const {
    if (stamp_ == 0) return std::nullopt;
    const std::string description =
        read(header().description_offset, std::min(header().description_bytes.load(), kMaxFrameBytes));
    if (!is_unchanged()) return std::nullopt;
    auto commit = decode<HeldCommit>(description);
    commit.stamp = stamp().value();
    return commit;
  }

  std::string read(std::uint64_t offset, std::uint64_t count) const {
    std::string bytes(count, '\0');
    if (::pread(file_, bytes.data(), count, static_cast<off_t>(offset)) < 0)
      common::throw_errno("cannot read a commit");
    return bytes;
  }

 private:
  const StoreHeader& header() const { return mapping_.as<StoreHeader>(); }

  int file_;
  common::Mapping mapping_{file_, kStoreHeaderBytes};
  std::uint64_t stamp_ = header().stamp;
};

}  // namespace

StoreFiles create_store_files() {
  StoreFiles files;
  for (common::UniqueFd& file : files) file = common::create_memory_file("hvd-state", kStoreHeaderBytes);
  return files;
}

std::vector<HeldCommit> read_commits(const StoreFiles& files) {
  std::vector<HeldCommit> commits;
  for (const common::UniqueFd& file : files) {
    if (std::optional<HeldCommit> commit = SideReader(file).contents()) commits.push_back(std::move(*commit));
  }
  std::ranges::sort(commits, std::greater(), &HeldCommit::stamp);
  return commits;
}

void pin_commit(const StoreFiles& files, std::optional<Stamp> stamp) {
  common::Mapping(files.front().get(), kStoreHeaderBytes).as<StoreHeader>().pinned = stamp ? pack(*stamp) : 0;
}

std::optional<Stamp> pinned_commit(const StoreFiles& files) {
  return unpack(common::Mapping(files.front().get(), kStoreHeaderBytes).as<StoreHeader>().pinned);
}

std::optional<std::string> read_part(const StoreFiles& files, const ChunkQuery& query, std::uint64_t limit) {
  for (const common::UniqueFd& file : files) {
    const SideReader side(file);
    const std::optional<HeldCommit> commit = side.stamp() == query.stamp ? side.contents() : std::nullopt;
    const std::optional<std::size_t> index = commit ? commit->index_of(query.part) : std::nullopt;
    if (!commit || !index || query.offset > commit->parts[*index].bytes) continue;
    std::string bytes = side.read(offset_after(*commit, *index) + query.offset,
                                  std::min(limit, commit->parts[*index].bytes - query.offset));
    if (side.is_unchanged()) return bytes;
  }
  return std::nullopt;
}

CommitStore::CommitStore(StoreFiles files) : files_(std::move(files)) {
  for (std::size_t side = 0; side < kStoreFiles; ++side) {
    map(side, 0);
    sides_.at(side).contents = SideReader(files_.at(side)).contents().value_or(HeldCommit{});
    if (stamp_of(side) > stamp_of(current_)) current_ = side;
  }
}

std::optional<Stamp> CommitStore::stamp_of(std::size_t side) const {
  return unpack(sides_.at(side).mapping.value().as<StoreHeader>().stamp);
}

std::optional<std::span<std::byte>> CommitStore::part_of(std::size_t side, int rank) const {
  const auto& [mapping, contents] = sides_.at(side);
  const std::optional<std::size_t> index = contents.index_of(rank);
  if (!index) return std::nullopt;
  return mapping.value().bytes().subspan(offset_after(contents, *index), contents.parts[*index].bytes);
}

std::optional<std::span<std::byte>> CommitStore::find(Stamp stamp, int part) const {
  for (std::size_t side = 0; side < kStoreFiles; ++side) {
    if (stamp_of(side) == stamp) return part_of(side, part);
  }
  return std::nullopt;
}

void CommitStore::go_back_to(Stamp stamp) {
  for (std::size_t side = 0; side < kStoreFiles; ++side) {
    if (stamp_of(side) == stamp) current_ = side;
  }
}

/// The agent sets the pin and then reads the stamp. This does the opposite, so that one of them sees the other.
bool CommitStore::claim(std::size_t side) {
  const auto& pinned = sides_.front().mapping.value().as<StoreHeader>().pinned;
  auto& stamp = sides_.at(side).mapping.value().as<StoreHeader>().stamp;
  const std::uint64_t held = stamp;
  if (held != 0 && held == pinned) return false;
  stamp = 0;
  if (held == 0 || held != pinned) return true;
  stamp = held;
  return false;
}

void CommitStore::begin_draft() {
  std::size_t first = (current_ + 1) % kStoreFiles;
  std::size_t second = (current_ + 2) % kStoreFiles;
  // The one that was written last has its pages already.
  if (std::pair(stamp_of(second), first) > std::pair(stamp_of(first), second)) std::swap(first, second);
  for (; !draft_; std::swap(first, second)) {
    if (claim(first)) draft_ = first;
  }
  sides_.at(draft_.value()).contents = {};
}

std::span<std::byte> CommitStore::add_part(int rank, std::size_t bytes) {
  HeldCommit& contents = sides_.at(draft_.value()).contents;
  map(draft_.value(), offset_after(contents, contents.parts.size()) + bytes);
  contents.parts.push_back({rank, bytes});
  return drafted(rank);
}

std::span<std::byte> CommitStore::drafted(int rank) const { return part_of(draft_.value(), rank).value(); }

void CommitStore::publish(Stamp stamp, int ranks, double work_seconds) {
  auto& [mapping, contents] = sides_.at(draft_.value());
  contents.ranks = ranks;
  contents.work_seconds = work_seconds;
  const std::string description = encode(contents);
  const std::uint64_t offset = offset_after(contents, contents.parts.size());
  map(draft_.value(), offset + description.size());
  std::ranges::copy(std::as_bytes(std::span(description)), mapping.value().bytes().subspan(offset).begin());
  auto& header = mapping.value().as<StoreHeader>();
  header.description_offset = offset;
  header.description_bytes = description.size();
  header.stamp = pack(stamp);
  current_ = std::exchange(draft_, std::nullopt).value();
}

void CommitStore::restamp(Stamp stamp) { sides_.at(current_).mapping.value().as<StoreHeader>().stamp = pack(stamp); }

void CommitStore::map(std::size_t side, std::size_t least_bytes) {
  std::optional<common::Mapping>& mapping = sides_.at(side).mapping;
  if (mapping && mapping->bytes().size() >= least_bytes) return;
  const int file = files_.at(side).get();
  struct stat status {};
  // With room to spare, which takes no memory, so that a state that grows is not mapped anew each time.
  const auto wanted = static_cast<off_t>(least_bytes + least_bytes / 2);
  if (::fstat(file, &status) != 0 || (status.st_size < wanted && ::ftruncate(file, wanted) != 0)) {
    common::throw_errno("cannot make room for a commit");
  }
  mapping.emplace(file, std::max(status.st_size, wanted));
}

}  // namespace hvd::protocol
