#pragma once

#include <functional>

#include "common/handles.hpp"
#include "launcher/checkpoints/manifest.hpp"

namespace hvdrun {

struct Checkpoint {
  std::string path;
  Manifest manifest;
};

/// The directory of --checkpoint-dir, locked for as long as this lives. A checkpoint is a directory in it, which is
/// written under another name and renamed once all of it is on the disk. Everything here blocks, throws
/// std::runtime_error, and is for one thread at a time.
class CheckpointDirectory : NonMovable {
 public:
  /// Creates it if need be, and removes what a killed job has left unfinished.
  explicit CheckpointDirectory(const std::string& path);

  /// Reads the newest checkpoint through, and those before it until one is whole. Damaged ones are then renamed, with a
  /// warning. Nothing if there are none; it throws if none is whole.
  std::optional<Checkpoint> newest_whole(const std::function<void(const std::string&)>& warn);

  /// Returns a new directory for the parts, with a random name. If the user has moved or removed the whole directory,
  /// it is made anew.
  std::string begin();
  /// Makes that the newest checkpoint, and removes all but it and the one before.
  Checkpoint finish(const std::string& unfinished, Manifest manifest);
  static void discard(const std::string& unfinished) noexcept;

 private:
  void lock();
  /// Descending.
  std::vector<std::uint64_t> numbers() const;
  std::string path_of(std::uint64_t number) const;

  std::string path_;
  std::string label_;
  UniqueFd lock_;
};

}  // namespace hvdrun
