#include "worker_runtime/protocol/commit_store.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "common/files.hpp"

namespace hvd::protocol {
namespace {

constexpr std::size_t kStoreHeaderBytes = 4096;
constexpr int kCommitBits = 40;

/// 0 means that there is no commit.
std::uint64_t pack(Stamp stamp) {
  return (static_cast<std::uint64_t>(stamp.synced_in + 2) << kCommitBits) + stamp.commits;
}

std::optional<Stamp> unpack(std::uint64_t word) {
  if (word == 0) return std::nullopt;
  return Stamp{static_cast<int>(word >> kCommitBits) - 2, word & ((std::uint64_t{1} << kCommitBits) - 1)};
}

}  // namespace

struct CommitStore::Header {
  std::atomic<std::uint64_t> stamp;
  std::uint64_t bytes;
};

StoreFiles create_store_files() {
  return {common::create_memory_file("hvd-state", kStoreHeaderBytes),
          common::create_memory_file("hvd-state", kStoreHeaderBytes)};
}

std::optional<Stamp> read_stamp(const StoreFiles& files) {
  std::uint64_t newest = 0;
  for (const common::UniqueFd& file : files) {
    std::uint64_t word = 0;
    if (::pread(file.get(), &word, sizeof word, 0) < 0) common::throw_errno("cannot read a commit");
    newest = std::max(newest, word);
  }
  return unpack(newest);
}

CommitStore::CommitStore(StoreFiles files) : files_(std::move(files)) {
  map(0, 0);
  map(1, 0);
  current_ = header(1).stamp > header(0).stamp ? 1 : 0;
  header(1 - current_).stamp = 0;
}

std::optional<Stamp> CommitStore::stamp() const { return unpack(header(current_).stamp); }

std::span<std::byte> CommitStore::committed() const {
  return mappings_.at(current_).value().bytes().subspan(kStoreHeaderBytes, header(current_).bytes);
}

std::span<std::byte> CommitStore::draft(std::size_t bytes) {
  const std::size_t side = 1 - current_;
  if (!mappings_.at(side) || mappings_.at(side).value().bytes().size() < kStoreHeaderBytes + bytes) {
    // With room to spare, which takes no memory, so that a state that grows is not mapped anew each time.
    map(side, kStoreHeaderBytes + bytes + bytes / 2);
  }
  header(side).bytes = bytes;
  return mappings_.at(side).value().bytes().subspan(kStoreHeaderBytes, bytes);
}

void CommitStore::publish(Stamp stamp) {
  current_ = 1 - current_;
  header(current_).stamp = pack(stamp);
  header(1 - current_).stamp = 0;
}

void CommitStore::restamp(Stamp stamp) { header(current_).stamp = pack(stamp); }

CommitStore::Header& CommitStore::header(std::size_t side) const { return mappings_.at(side).value().as<Header>(); }

void CommitStore::map(std::size_t side, std::size_t least_bytes) {
  const int file = files_.at(side).get();
  struct stat status {};
  const auto wanted = static_cast<off_t>(least_bytes);
  if (::fstat(file, &status) != 0 || (status.st_size < wanted && ::ftruncate(file, wanted) != 0)) {
    common::throw_errno("cannot make room for a commit");
  }
  mappings_.at(side).emplace(file, std::max(status.st_size, wanted));
}

}  // namespace hvd::protocol
