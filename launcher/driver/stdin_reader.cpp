#include "launcher/driver/stdin_reader.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

namespace hvdrun {
namespace {

constexpr std::size_t kInputBlockBytes = 65536;
constexpr std::size_t kInputWindowBytes = 4 * kInputBlockBytes;

bool in_background() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

/// Empty at the end of the input.
std::string read_input_block() {
  std::string block(kInputBlockBytes, '\0');
  while (true) {
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    ::poll(&readable, 1, -1);
    if (in_background()) {
      // No event tells of a move to the foreground.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    const ssize_t count = ::read(STDIN_FILENO, block.data(), block.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN || (errno == EIO && in_background()))) continue;
    block.resize(std::max<ssize_t>(count, 0));
    return block;
  }
}

}  // namespace

struct StdinReader::Allowance {
  /// Waits for room. False once the reader is gone.
  bool take(std::size_t bytes) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return closed || on_the_way + bytes <= kInputWindowBytes; });
    on_the_way += bytes;
    return !closed;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::size_t on_the_way = 0;
  bool closed = false;
};

StdinReader::StdinReader(EventLoop& loop, std::function<void(std::string)> on_input)
    : mailbox_(loop), allowance_(std::make_shared<Allowance>()) {
  std::thread([allowance = allowance_, home = mailbox_.sender(), on_input = std::move(on_input)] {
    // A read that loses the race with a move to the background then fails, and does not stop the driver.
    sigset_t terminal_input;
    sigemptyset(&terminal_input);
    sigaddset(&terminal_input, SIGTTIN);
    ::pthread_sigmask(SIG_BLOCK, &terminal_input, nullptr);
    for (bool ended = false; !ended;) {
      std::string block = read_input_block();
      ended = block.empty();
      if (!allowance->take(block.size())) return;
      home.post([on_input, block = std::move(block)] { on_input(block); });
    }
  }).detach();
}

StdinReader::~StdinReader() {
  const std::lock_guard lock(allowance_->mutex);
  allowance_->closed = true;
  allowance_->changed.notify_one();
}

void StdinReader::credit(std::size_t bytes) {
  const std::lock_guard lock(allowance_->mutex);
  allowance_->on_the_way -= std::min(bytes, allowance_->on_the_way);
  allowance_->changed.notify_one();
}

}  // namespace hvdrun
