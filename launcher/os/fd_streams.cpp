#include "launcher/os/fd_streams.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/files.hpp"
#include "launcher/os/resource_limits.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kReadBlockBytes = 65536;
constexpr std::size_t kMinBorrowedBytes = 16384;
/// The default of fs.pipe-max-size.
constexpr int kLargePipeBytes = 1 << 20;
/// More than a pty or a socket holds; a pipe tells its own size.
constexpr std::size_t kDefaultDrainBytes = std::size_t{1} << 19;

}  // namespace

SharedBytes share(std::string bytes) { return std::make_shared<const ByteBlock>(ByteBlock{std::move(bytes)}); }

SharedBytes share_widely(std::string bytes) {
  if (bytes.size() < kMinBorrowedBytes) return share(std::move(bytes));
  UniqueFd file(::memfd_create("hvdrun-message", MFD_CLOEXEC));
  if (file && write_all(file.get(), bytes) != 0) file.reset();
  return std::make_shared<const ByteBlock>(ByteBlock{std::move(bytes), std::move(file)});
}

void ByteQueue::push(SharedBytes bytes) {
  if (!bytes->bytes.empty()) blocks_.push_back(std::move(bytes));
}

ssize_t ByteQueue::write_front(int fd) const {
  if (const UniqueFd& file = blocks_.front()->file) {
    auto offset = static_cast<loff_t>(offset_);
    const ssize_t count = ::splice(file.get(), &offset, fd, nullptr, front().size(), SPLICE_F_NONBLOCK);
    if (count > 0 || (count < 0 && errno == EAGAIN)) return count;
  }
  return ::write(fd, front().data(), front().size());
}

void ByteQueue::consume(std::size_t count) {
  offset_ += count;
  if (offset_ < blocks_.front()->bytes.size()) return;
  blocks_.pop_front();
  offset_ = 0;
}

FdReader::FdReader(EventLoop& loop, UniqueFd fd, std::function<void(std::string_view)> on_data, Callback on_end)
    : fd_(std::move(fd)), watch_(loop, fd_.get()), on_data_(std::move(on_data)), on_end_(std::move(on_end)) {
  set_non_blocking(fd_.get());
  await_data();
}

void FdReader::resume() {
  paused_ = false;
  await_data();
}

void FdReader::drain() {
  const int pipe_size = ::fcntl(fd_.get(), F_GETPIPE_SZ);
  const std::size_t limit = pipe_size > 0 ? pipe_size : kDefaultDrainBytes;
  for (std::size_t total = 0; total < limit;) {
    const std::size_t count = read_block();
    if (count == 0) break;
    total += count;
  }
}

std::size_t FdReader::unread_bytes() const {
  int count = 0;
  return ::ioctl(fd_.get(), FIONREAD, &count) == 0 ? count : 0;
}

void FdReader::await_data() {
  if (paused_ || ended_) return;
  watch_.when_readable([this] {
    if (!paused_) read_block();
    await_data();
  });
}

std::size_t FdReader::read_block() {
  if (ended_) return 0;
  std::array<char, kReadBlockBytes> block;
  const ssize_t count = ::read(fd_.get(), block.data(), std::min(block.size(), block_limit_));
  if (count > 0) {
    on_data_({block.data(), static_cast<std::size_t>(count)});
    return count;
  }
  // A pty reports its end as EIO.
  if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    ended_ = true;
    on_end_();
  }
  return 0;
}

FdWriter::FdWriter(EventLoop& loop, UniqueFd fd, std::function<void(std::size_t)> on_written, Callback on_broken)
    : fd_(std::move(fd)),
      watch_(loop, fd_.get()),
      on_written_(std::move(on_written)),
      on_broken_(std::move(on_broken)) {
  set_non_blocking(fd_.get());
}

void FdWriter::write(SharedBytes bytes) {
  if (broken_) return;
  const bool was_idle = idle();
  fit_pipe_to(*bytes);
  queue_.push(std::move(bytes));
  if (was_idle) flush();
}

/// Waking the readers is half the cost of splicing a long block to thousands, so it gets a large pipe, which is given
/// back with a later block. Not where that would use up the user's allowance, past which all of that user's new pipes
/// are small. The kernel may refuse either change.
void FdWriter::fit_pipe_to(const ByteBlock& next) {
  if (next.file && next.bytes.size() >= kLargePipeBytes) {
    static const bool may_grow = are_pipe_pages_unlimited();
    const int size = ::fcntl(fd_.get(), F_GETPIPE_SZ);
    if (!may_grow || size >= kLargePipeBytes) return;
    if (::fcntl(fd_.get(), F_SETPIPE_SZ, kLargePipeBytes) > 0) usual_pipe_bytes_ = size;
  } else if (usual_pipe_bytes_ > 0 && idle() && ::fcntl(fd_.get(), F_SETPIPE_SZ, usual_pipe_bytes_) > 0) {
    usual_pipe_bytes_ = 0;
  }
}

/// Writes until the pipe is full: turning to another host after each block costs a third more CPU time.
void FdWriter::flush() {
  std::size_t written = 0;
  while (!queue_.empty()) {
    const ssize_t count = queue_.write_front(fd_.get());
    if (count >= 0) {
      queue_.consume(count);
      written += count;
    } else if (errno == EAGAIN) {
      watch_.when_writable([this] { flush(); });
      break;
    } else if (errno != EINTR) {
      broken_ = true;
      queue_ = {};
      on_broken_();
      return;
    }
  }
  if (written > 0) on_written_(written);
}

}  // namespace hvdrun
