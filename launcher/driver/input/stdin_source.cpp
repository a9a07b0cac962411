#include "launcher/driver/input/stdin_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/files.hpp"
#include "launcher/os/private_directory.hpp"

namespace hvdrun {
namespace {

bool in_background() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

std::string read_input_block() {
  // A read that loses the race with a move to the background then fails, and does not stop the driver.
  sigset_t terminal_input;
  sigemptyset(&terminal_input);
  sigaddset(&terminal_input, SIGTTIN);
  ::pthread_sigmask(SIG_BLOCK, &terminal_input, nullptr);
  std::string block(StdinSource::kBlockBytes, '\0');
  while (true) {
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    ::poll(&readable, 1, -1);
    if (in_background()) {
      // No event tells of a move to the foreground.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    const ssize_t count = ::read(STDIN_FILENO, block.data(), block.size());
    const int error = count < 0 ? errno : 0;
    if (error == EINTR || error == EAGAIN || (error == EIO && in_background())) continue;
    // nohup opens stdin for writing, a service manager may pass a socket that is not connected, and a terminal that has
    // hung up gives EIO. None has more input.
    const bool is_end = error == EBADF || error == ENOTCONN || (error == EIO && (readable.revents & POLLHUP) != 0);
    if (error != 0 && !is_end) throw std::runtime_error("cannot read stdin: " + error_text(error));
    block.resize(std::max<ssize_t>(count, 0));
    return block;
  }
}

UniqueFd create_unnamed_file() {
  const PrivateDirectory directory(temporary_parents());
  UniqueFd file(::open((directory.path() + "/stdin").c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) throw_errno("cannot create a temporary file");
  return file;
}

[[noreturn]] void refuse_replay(std::string_view why) {
  throw std::runtime_error(fmt::format("the restarted rank cannot be given its stdin from the start: {}", why));
}

}  // namespace

StdinSource::StdinSource(bool keeps_copy) : keeps_copy_(keeps_copy) {
  struct stat status {};
  if (::fstat(STDIN_FILENO, &status) != 0 || !S_ISREG(status.st_mode)) return;
  file_ = {::lseek(STDIN_FILENO, 0, SEEK_CUR), status.st_mtim};
}

std::string StdinSource::read_next() {
  std::string block = read_input_block();
  if (keeps_copy_ && !file_ && !block.empty()) add_to_copy(block);
  return block;
}

void StdinSource::add_to_copy(std::string_view block) {
  const std::lock_guard lock(mutex_);
  if (!why_no_copy_.empty()) return;
  copy_bytes_ += block.size();
  try {
    if (copy_bytes_ > kMaxCopyBytes) {
      throw std::runtime_error(fmt::format("it is longer than the limit of {} GiB", kMaxCopyBytes >> 30));
    }
    if (!copy_) copy_ = create_unnamed_file();
    const int error = write_all(copy_.get(), block);
    if (error != 0) throw std::runtime_error("cannot write a temporary file: " + error_text(error));
  } catch (const std::runtime_error& error) {
    why_no_copy_ = fmt::format("hvdrun has no copy of it ({}). Redirect stdin from a file", error.what());
    copy_.reset();
  }
}

std::string StdinSource::read_again(std::uint64_t offset, std::uint64_t end) {
  const std::lock_guard lock(mutex_);
  if (!why_no_copy_.empty()) refuse_replay(why_no_copy_);
  if (file_) {
    struct stat status {};
    ::fstat(STDIN_FILENO, &status);
    const bool is_same =
        status.st_mtim.tv_sec == file_->modified.tv_sec && status.st_mtim.tv_nsec == file_->modified.tv_nsec;
    if (!is_same) refuse_replay("the file has changed since the job began");
  }
  std::string block(std::min<std::uint64_t>(end - offset, kBlockBytes), '\0');
  const ssize_t count = ::pread(file_ ? STDIN_FILENO : copy_.get(), block.data(), block.size(),
                                static_cast<off_t>(offset) + (file_ ? file_->start : 0));
  if (count <= 0) refuse_replay(count < 0 ? error_text(errno) : "the file has become shorter");
  block.resize(count);
  return block;
}

}  // namespace hvdrun
