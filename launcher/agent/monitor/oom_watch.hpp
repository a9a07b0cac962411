#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/os/event_loop.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// Tells whether the kernel's OOM killer has just run, from its count of kills in this process's cgroup, or else on the
/// whole host. The kernel does not say whom it killed, except in a log that only root can read.
class OomWatch {
 public:
  /// `root` is for tests.
  explicit OomWatch(const std::string& root = "");

  /// Call it now and then, so that an old kill is not taken for a new one.
  void poll(Timer::Clock::time_point now);
  /// For a process that SIGKILL has just ended.
  wire::OomReport report(Timer::Clock::time_point now);

 private:
  std::string counter_file_;
  bool is_of_cgroup_ = false;
  std::optional<std::uint64_t> kills_;
  std::optional<Timer::Clock::time_point> last_kill_;
};

}  // namespace hvdrun
