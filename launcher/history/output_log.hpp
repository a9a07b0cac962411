// A job's output in its record: what a terminal would have shown, in the files output.0, output.1 and so on.
//
// Text for stderr stands between the bytes STX and ETX. Where the text itself has STX, ETX or DLE, it is written as DLE
// and then that byte plus 64. So a reader can begin anywhere, and old files can be removed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/wire/messages.hpp"

namespace hvdrun {

struct OutputLimits {
  std::size_t file_bytes = 0;
  int files = 0;
  /// The first file is never removed, and a rank waits for a slow disk.
  bool keeps_all = false;
};

inline constexpr OutputLimits kTailOfOutput{std::size_t{512} << 10, 2, false};
inline constexpr OutputLimits kAllOutput{std::size_t{16} << 20, 16, true};

void encode_output(wire::Stream stream, std::string_view text, std::string& encoded);
/// Encoded, to stand where output is missing.
std::string gap_in_output();
/// Drops the start of encoded output, so that about `bytes` are left, from the start of a line if there is one.
void keep_end_of_output(std::string& encoded, std::size_t bytes);

class OutputLogWriter {
 public:
  OutputLogWriter(std::filesystem::path record, OutputLimits limits) : record_(std::move(record)), limits_(limits) {}

  /// Blocks. Returns 0 or an errno value; a later call then marks the gap.
  int append(std::string_view encoded);

 private:
  int append_whole(std::string_view encoded);

  std::filesystem::path record_;
  OutputLimits limits_;
  std::int64_t file_ = 0;
  std::size_t size_ = 0;
  bool has_gap_ = false;
};

class OutputLogReader {
 public:
  using Sink = std::function<void(wire::Stream, std::string_view)>;

  /// Begins with about the last `recent_bytes`, or else with all there is.
  OutputLogReader(std::filesystem::path record, std::optional<std::size_t> recent_bytes)
      : record_(std::move(record)), recent_bytes_(recent_bytes) {}

  /// Gives the next block to the sink. Returns false if there is none for now.
  bool read(const Sink& sink);

 private:
  /// The lowest number of a file that is at least this.
  std::optional<std::int64_t> first_file_from(std::int64_t number) const;
  std::string read_recent(std::size_t bytes);
  std::string read_next();
  void decode(std::string_view encoded, const Sink& sink);

  std::filesystem::path record_;
  std::optional<std::size_t> recent_bytes_;  ///< Until the first read.
  std::int64_t file_ = 0;
  std::uintmax_t offset_ = 0;
  wire::Stream stream_ = wire::Stream::out;
  bool is_escaped_ = false;
};

}  // namespace hvdrun
