// The messages of --sync. They come between the greeting and the HostReport, except for the last.
//
//   driver                  agent
//   Snapshot          ->                           before JobSetup
//                     <-    CopyOpened             unless the host sees the directory already
//                     <-    FileRequest
//   FileData ...      ->
//                     <-    CopyProgress ...
//                     <-    CopyClosed             before ShutdownDone
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun::wire {

/// From lstat(). It changes whenever the file does. Times are nanoseconds since 1970.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t changed = 0;
  std::int64_t modified = 0;
  std::uint64_t size = 0;
  std::uint32_t mode = 0;

  bool operator==(const FileStamp&) const = default;
};

/// A file, a directory or a symbolic link. In a list, a directory comes before what it holds.
struct FileEntry {
  std::string path;
  FileStamp stamp;
  std::string content;  ///< A file's hash, or a link's target.
};

struct Snapshot {
  std::string directory;  ///< Empty if only the extras are offered.
  std::string alias;      ///< Another path to it on the driver's machine, if there is one.
  std::int64_t taken_at = 0;
  std::vector<FileEntry> entries;  ///< With paths from the directory, which is the first, as ".".
  /// From outside the directory: libhvd in lib/, and perhaps the program in bin/.
  std::vector<FileEntry> extras;
  std::string library;  ///< Where the driver has libhvd.
  std::string program;  ///< Its path among the extras, if it is one.
};

/// The contents of the requested files, one after the other, cut anywhere.
struct FileData {
  std::string bytes;
};

struct CopyOpened {
  std::string directory;
};

struct FileRequest {
  std::vector<std::string> hashes;
};

/// Also sent while the host works on its copy, so that it is not taken for stuck.
struct CopyProgress {
  std::uint64_t stored_bytes = 0;
};

/// What the job has written, and so stays in the copy. A new directory counts as one.
struct CopyClosed {
  std::uint64_t count = 0;
  std::vector<std::string> first_paths;
};

struct SyncReport {
  std::variant<CopyOpened, FileRequest, CopyProgress, CopyClosed> what;
};

}  // namespace hvdrun::wire
