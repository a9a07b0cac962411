#include "worker_runtime/session/log.hpp"

#include <fmt/chrono.h>

#include <array>
#include <cstdio>

namespace hvd::detail {

void Log::write(LogLevel level, const std::string& text) const {
  if (!shows(level)) return;
  constexpr std::array<std::string_view, 6> kNames = {"trace", "debug", "info", "warning", "error", "fatal"};
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  const std::string time =
      with_time_ ? fmt::format("[{:%F %T}.{:06}] ", fmt::localtime(now.tv_sec), now.tv_nsec / 1000) : "";
  const std::string line = fmt::format("{}hvd {}: {}\n", time, kNames.at(static_cast<std::size_t>(level)), text);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace hvd::detail
