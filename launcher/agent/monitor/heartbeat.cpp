#include "launcher/agent/monitor/heartbeat.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <ctime>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxHeartbeatWordBytes = 100;
constexpr int kPipeBytes = 1 << 20;

/// The pipe is opened for writing too, so that it never reaches end of file and no writer waits for a reader.
UniqueFd open_named_pipe(const std::string& path) {
  if (::mkfifo(path.c_str(), 0600) != 0) throw_errno("cannot create " + path);
  UniqueFd pipe(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (!pipe) throw_errno("cannot open " + path);
  return pipe;
}

}  // namespace

std::optional<std::string> HeartbeatLog::feed(std::string_view bytes, double now) {
  std::optional<std::string> unknown;
  int steps = 0;
  for (const char byte : bytes) {
    if (byte != '\n') {
      if (unfinished_.size() < kMaxHeartbeatWordBytes) unfinished_ += byte;
      continue;
    }
    const std::string_view word = trim(unfinished_);
    if (word.empty() || word == "step") {
      ++steps;
      if (paused_at_) pause_ended_ = now;
      paused_at_.reset();
    } else if (word == "pause") {
      paused_at_ = now;
    } else if (!has_warned_) {
      has_warned_ = true;
      unknown = word;
    }
    unfinished_.clear();
  }
  if (steps > 0) end_steps(steps, now);
  return unknown;
}

void HeartbeatLog::end_steps(int count, double now) {
  const double each = (now - step_began_) / count;
  // The first step is not typical, and neither is one with a pause in it.
  if (done_ <= 1 || pause_ended_ <= step_began_) mean_ = done_ <= 1 ? each : mean_ + (each - mean_) / 4;
  if (done_ == 0) first_ended_ = now;
  done_ += count;
  step_began_ = now;
}

void HeartbeatLog::end_pause_if_before(double step_ended) {
  if (!paused_at_ || *paused_at_ >= step_ended) return;
  paused_at_.reset();
  pause_ended_ = step_ended;
}

protocol::StepProgress HeartbeatLog::steps(double now) const {
  return {.done = done_,
          .current = now - step_began_,
          .is_first = done_ == 0,
          .since_first = now - first_ended_,
          .since_last = done_ > 0 ? now - step_began_ : protocol::kLongAgo,
          .mean = mean_,
          .mean_busy = mean_};
}

HeartbeatPipe::HeartbeatPipe(std::string path) : path_(std::move(path)), fd_(open_named_pipe(path_)) {}

std::string HeartbeatPipe::take() const {
  int waiting = 0;
  ::ioctl(fd_.get(), FIONREAD, &waiting);
  std::string bytes(waiting, '\0');
  if (waiting > 0) bytes.resize(std::max<ssize_t>(::read(fd_.get(), bytes.data(), bytes.size()), 0));
  // A writer that finds the pipe full would be held up until the next poll.
  if (waiting > kPipeBytes / 64) ::fcntl(fd_.get(), F_SETPIPE_SZ, kPipeBytes);
  return bytes;
}

double HeartbeatPipe::seconds_since_write() const {
  struct stat status {};
  timespec now{};
  if (::fstat(fd_.get(), &status) != 0 || ::clock_gettime(CLOCK_REALTIME, &now) != 0) return 0;
  return static_cast<double>(now.tv_sec - status.st_mtim.tv_sec) +
         static_cast<double>(now.tv_nsec - status.st_mtim.tv_nsec) / 1e9;
}

}  // namespace hvdrun
