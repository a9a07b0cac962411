// HVD_HEARTBEAT: how a program without libhvd marks its steps.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/progress.hpp"

namespace hvdrun {

/// Turns the lines of HVD_HEARTBEAT into steps and pauses. Times are seconds on any one clock.
class HeartbeatLog {
 public:
  /// The first step begins now.
  explicit HeartbeatLog(double now) : step_began_(now) {}

  /// Returns an unknown word, but only the first that this log has seen.
  std::optional<std::string> feed(std::string_view bytes, double now);
  /// A step that libhvd has marked also ends a pause.
  void end_pause_if_before(double step_ended);

  protocol::StepProgress steps(double now) const;
  double since_pause(double now) const { return paused_at_ ? 0 : now - pause_ended_; }

 private:
  void end_steps(int count, double now);

  std::string unfinished_;
  bool has_warned_ = false;
  std::uint64_t done_ = 0;
  double step_began_;
  double first_ended_ = -protocol::kLongAgo;
  double mean_ = 0;
  std::optional<double> paused_at_;
  double pause_ended_ = -protocol::kLongAgo;
};

/// A named pipe, so that it never grows. Its reader polls, so that fast steps cost the agent nothing.
class HeartbeatPipe : NonMovable {
 public:
  /// Throws std::system_error.
  explicit HeartbeatPipe(std::string path);
  ~HeartbeatPipe() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  /// What has been written since the last call.
  std::string take() const;

  double seconds_since_write() const;

 private:
  std::string path_;
  UniqueFd fd_;
};

}  // namespace hvdrun
