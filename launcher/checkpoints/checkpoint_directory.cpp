#include "launcher/checkpoints/checkpoint_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/checkpoints/part_file.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

namespace fs = std::filesystem;

// Users keep checkpoints of their own here too, under names such as checkpoint-500.
constexpr std::string_view kFinishedPrefix = "hvd-checkpoint-";
constexpr std::string_view kUnfinishedPrefix = "hvd-unfinished-";
constexpr std::string_view kDamagedMark = ".damaged-";
constexpr std::uint64_t kBlockBytes = 1 << 20;

void flush_directory(const std::string& path) {
  const UniqueFd directory(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory || (::fsync(directory.get()) != 0 && errno != EINVAL)) throw_errno("cannot write " + path);
}

void check_part(const std::string& path, std::uint64_t bytes, std::uint32_t expected) {
  const std::string name = fs::path(path).filename();
  if (!fs::is_regular_file(path)) throw DamagedCheckpoint(fmt::format("its file {} is missing", name));
  if (const std::uint64_t size = fs::file_size(path); size != bytes)
    throw DamagedCheckpoint(fmt::format("its file {} has {} bytes, not {}", name, size, bytes));
  std::uint32_t checksum = 0;
  for (std::uint64_t offset = 0; offset < bytes; offset += kBlockBytes)
    checksum = checksum_of(read_file_at(path, offset, std::min(kBlockBytes, bytes - offset)), checksum);
  if (checksum != expected) throw DamagedCheckpoint(fmt::format("its file {} has the wrong checksum", name));
}

/// Another error than damage, such as a lack of permission, says nothing about the checkpoint.
Manifest read_whole(const std::string& path) try {
  const std::string file = path + "/manifest.json";
  if (!fs::is_regular_file(file)) throw DamagedCheckpoint("its manifest is missing");
  if (fs::file_size(file) > Manifest::kMaxBytes) throw DamagedCheckpoint("its manifest is too large");
  Manifest manifest = parse_manifest(read_file(file, Manifest::kMaxBytes));
  for (std::size_t index = 0; const protocol::Part& part : manifest.commit.parts)
    check_part(part_path(path, part.rank), part.bytes, manifest.checksums[index++]);
  return manifest;
} catch (const DamagedCheckpoint&) {
  throw;
} catch (const std::runtime_error& error) {
  const auto* failed_call = dynamic_cast<const std::system_error*>(&error);
  if (failed_call != nullptr && failed_call->code() == std::errc::io_error) throw DamagedCheckpoint(error.what());
  throw std::runtime_error(fmt::format("cannot use {}: {}", printable(path, 4096), error.what()));
}

}  // namespace

CheckpointDirectory::CheckpointDirectory(const std::string& path)
    : path_(fs::absolute(path)), label_("--checkpoint-dir " + printable(path, 4096)) {
  while (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
  std::error_code missing;
  if (fs::exists(path_ + "/manifest.json", missing) && fs::exists(part_path(path_, protocol::kSharedPart), missing)) {
    throw std::runtime_error(
        label_ +
        " is one checkpoint. To go on from it, put a copy named hvd-checkpoint-1 into a new directory, and name that");
  }
  lock();
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (entry.path().filename().string().starts_with(kUnfinishedPrefix)) discard(entry.path());
  }
}

void CheckpointDirectory::lock() {
  std::error_code problem;
  fs::create_directories(path_, problem);
  if (problem) throw std::system_error(problem, "cannot create " + label_);
  UniqueFd file(::open((path_ + "/hvd-lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file || ::access(path_.c_str(), W_OK) != 0) throw_errno("cannot write to " + label_);
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw_errno("cannot lock " + label_);
    throw std::runtime_error(label_ + " is in use by another job. Stop that, or name another directory");
  }
  lock_ = std::move(file);
}

std::vector<std::uint64_t> CheckpointDirectory::numbers() const {
  std::vector<std::uint64_t> numbers;
  for (const auto& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    const auto number = parse_number<std::uint32_t>(name.substr(name.rfind('-') + 1));
    if (number && name == fmt::format("{}{}", kFinishedPrefix, *number)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

std::string CheckpointDirectory::path_of(std::uint64_t number) const {
  return fmt::format("{}/{}{}", path_, kFinishedPrefix, number);
}

std::optional<Checkpoint> CheckpointDirectory::newest_whole(const std::function<void(const std::string&)>& warn) {
  std::vector<std::string> damaged;
  std::vector<std::string> findings;
  for (const std::uint64_t number : numbers()) {
    Checkpoint checkpoint{path_of(number)};
    try {
      checkpoint.manifest = read_whole(checkpoint.path);
    } catch (const DamagedCheckpoint& damage) {
      damaged.push_back(checkpoint.path);
      findings.push_back(fmt::format("{} is damaged: {}", printable(checkpoint.path, 4096), damage.what()));
      continue;
    }
    for (std::size_t index = 0; index < damaged.size(); ++index) {
      const std::string ending = std::string(kDamagedMark) + random_token(4);
      fs::rename(damaged[index], damaged[index] + ending);
      warn(fmt::format("{}. Its name now ends in {}, and the job uses the one before", findings[index], ending));
    }
    return checkpoint;
  }
  for (const auto& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kFinishedPrefix) && name.find(kDamagedMark) != std::string::npos)
      findings.push_back(printable(entry.path().string(), 4096) + " was found damaged earlier");
  }
  if (findings.empty()) return std::nullopt;
  throw std::runtime_error(fmt::format("{}\nno checkpoint in {} is whole. To start from step 0, move them away",
                                       join(findings, "\n"), printable(path_, 4096)));
}

std::string CheckpointDirectory::begin() {
  std::error_code missing;
  if (!fs::equivalent(path_ + "/hvd-lock", fmt::format("/proc/self/fd/{}", lock_.get()), missing)) {
    if (fs::exists(path_, missing) && !numbers().empty() && fs::exists(path_ + "/hvd-lock", missing))
      throw std::runtime_error(label_ + " has been replaced by another job's");
    lock();
  }
  std::string path = fmt::format("{}/{}{}", path_, kUnfinishedPrefix, random_token(16));
  if (::mkdir(path.c_str(), 0777) != 0) throw_errno("cannot create " + path);
  return path;
}

Checkpoint CheckpointDirectory::finish(const std::string& unfinished, Manifest manifest) {
  ChecksummedFile file(unfinished + "/manifest.json");
  file.append(to_text(manifest));
  file.finish();
  flush_directory(unfinished);
  const std::vector<std::uint64_t> earlier = numbers();
  const std::string path = path_of(earlier.empty() ? 1 : earlier.front() + 1);
  fs::rename(unfinished, path);
  flush_directory(path_);
  for (std::size_t index = 1; index < earlier.size(); ++index) {
    // Half of one must not be found under its name.
    const std::string doomed = fmt::format("{}-{}", unfinished, index);
    if (::rename(path_of(earlier[index]).c_str(), doomed.c_str()) == 0) discard(doomed);
  }
  manifest.commit.stamp.synced_in = protocol::Stamp::kInCheckpoint;
  return {path, std::move(manifest)};
}

void CheckpointDirectory::discard(const std::string& unfinished) noexcept {
  std::error_code left_for_next_job;
  fs::remove_all(unfinished, left_for_next_job);
}

}  // namespace hvdrun
