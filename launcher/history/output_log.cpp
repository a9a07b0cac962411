#include "launcher/history/output_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr char kBeginStderr = '\x02';
constexpr char kEndStderr = '\x03';
constexpr char kOutputEscape = '\x10';
constexpr char kEscapeOffset = 64;
constexpr std::string_view kOutputFilePrefix = "output.";
constexpr std::size_t kOutputBlockBytes = std::size_t{256} << 10;

bool is_special_in_output(char byte) { return byte == kBeginStderr || byte == kEndStderr || byte == kOutputEscape; }

std::filesystem::path output_file(const std::filesystem::path& record, std::int64_t number) {
  return record / fmt::format("{}{}", kOutputFilePrefix, number);
}

std::set<std::int64_t> output_files(const std::filesystem::path& record) {
  std::set<std::int64_t> numbers;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(record, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kOutputFilePrefix)) continue;
    if (const auto number = parse_number<std::uint32_t>(name.substr(kOutputFilePrefix.size()))) numbers.insert(*number);
  }
  return numbers;
}

/// The file is opened anew each time, which is what makes NFS show another machine's writes.
std::string read_part(const std::filesystem::path& path, std::uintmax_t offset, std::size_t bytes) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string part(bytes, '\0');
  part.resize(std::max<ssize_t>(::pread(file.get(), part.data(), bytes, static_cast<off_t>(offset)), 0));
  return part;
}

/// Replaces the bytes before `start`, and the rest of that line, by `notice` and the mark of the stream that follows.
void cut_output(std::string& encoded, std::size_t start, const std::string& notice) {
  if (const std::size_t end = encoded.find('\n', start); end < (start + encoded.size()) / 2) start = end + 1;
  const bool is_stderr = encoded.find(kEndStderr, start) < encoded.find(kBeginStderr, start);
  encoded.replace(0, start, notice + (is_stderr ? kBeginStderr : kEndStderr));
}

}  // namespace

void encode_output(wire::Stream stream, std::string_view text, std::string& encoded) {
  if (stream == wire::Stream::err) encoded += kBeginStderr;
  const auto has = [&](char byte) { return text.find(byte) != std::string_view::npos; };
  if (has(kBeginStderr) || has(kEndStderr) || has(kOutputEscape)) {
    for (const char byte : text) {
      if (is_special_in_output(byte)) encoded += kOutputEscape;
      encoded += is_special_in_output(byte) ? static_cast<char>(byte + kEscapeOffset) : byte;
    }
  } else {
    encoded += text;
  }
  if (stream == wire::Stream::err) encoded += kEndStderr;
}

std::string gap_in_output() {
  return fmt::format("{}\nhvdrun: the job's record lacks some output here\n{}", kBeginStderr, kEndStderr);
}

void keep_end_of_output(std::string& encoded, std::size_t bytes) {
  if (encoded.size() > bytes) cut_output(encoded, encoded.size() - bytes, gap_in_output());
}

int OutputLogWriter::append(std::string_view encoded) {
  if (encoded.empty()) return 0;
  int error = has_gap_ ? append_whole(gap_in_output()) : 0;
  if (error == 0) error = append_whole(encoded);
  has_gap_ = error != 0;
  return error;
}

int OutputLogWriter::append_whole(std::string_view encoded) {
  while (!encoded.empty()) {
    if (size_ >= limits_.file_bytes) {
      ++file_;
      size_ = 0;
      const int kept_at_start = limits_.keeps_all ? 1 : 0;
      const std::int64_t oldest = file_ - limits_.files + kept_at_start;
      if (oldest >= kept_at_start) ::unlink(output_file(record_, oldest).c_str());
    }
    UniqueFd file(::open(output_file(record_, file_).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    if (!file) return errno;
    const std::string_view part = encoded.substr(0, limits_.file_bytes - size_);
    const int error = write_all(file.get(), part);
    size_ = std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0);
    if (error != 0) return error;
    if (::close(file.release()) != 0) return errno;
    encoded.remove_prefix(part.size());
  }
  return 0;
}

bool OutputLogReader::read(const Sink& sink) {
  const std::optional<std::size_t> recent_bytes = std::exchange(recent_bytes_, std::nullopt);
  const std::string encoded = recent_bytes ? read_recent(*recent_bytes) : read_next();
  decode(encoded, sink);
  return !encoded.empty();
}

std::optional<std::int64_t> OutputLogReader::first_file_from(std::int64_t number) const {
  const std::set<std::int64_t> files = output_files(record_);
  const auto found = files.lower_bound(number);
  return found != files.end() ? std::optional(*found) : std::nullopt;
}

std::string OutputLogReader::read_recent(std::size_t bytes) {
  const std::set<std::int64_t> files = output_files(record_);
  if (files.empty()) return "";
  file_ = *files.rbegin();
  std::string encoded;
  for (std::int64_t number = file_; files.contains(number) && encoded.size() < bytes; --number) {
    std::error_code gone;
    const std::uintmax_t size = std::filesystem::file_size(output_file(record_, number), gone);
    if (gone) break;
    const std::size_t wanted = std::min<std::uintmax_t>(size, bytes - encoded.size());
    encoded.insert(0, read_part(output_file(record_, number), size - wanted, wanted));
    if (number == file_) offset_ = size;
    if (number == 0 && wanted == size) return encoded;
  }
  cut_output(encoded, 0, "");
  return encoded;
}

std::string OutputLogReader::read_next() {
  while (true) {
    // Looked for first: once a later file exists, this one is complete.
    const std::optional<std::int64_t> next = first_file_from(file_ + 1);
    std::string block = read_part(output_file(record_, file_), offset_, kOutputBlockBytes);
    offset_ += block.size();
    if (!block.empty() || !next) return block;
    const bool has_gap = *next != file_ + 1 || first_file_from(file_) != file_;
    file_ = *next;
    offset_ = 0;
    if (!has_gap) continue;
    block = read_part(output_file(record_, file_), 0, kOutputBlockBytes);
    offset_ = block.size();
    cut_output(block, 0, gap_in_output());
    return block;
  }
}

void OutputLogReader::decode(std::string_view encoded, const Sink& sink) {
  std::string text;
  const auto pass_on = [&] {
    if (!text.empty()) sink(stream_, std::exchange(text, {}));
  };
  for (const char byte : encoded) {
    const bool was_escaped = std::exchange(is_escaped_, byte == kOutputEscape);
    if (!is_special_in_output(byte)) {
      text += was_escaped ? static_cast<char>(byte - kEscapeOffset) : byte;
    } else if (!is_escaped_) {
      pass_on();
      stream_ = byte == kBeginStderr ? wire::Stream::err : wire::Stream::out;
    }
  }
  pass_on();
}

}  // namespace hvdrun
