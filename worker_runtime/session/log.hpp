#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace spdlog {
class logger;
}

namespace hvd::detail {

enum class LogLevel : std::uint8_t { trace, debug, info, warning, error, fatal };

/// A session's messages, on stderr. Safe from any thread.
class Log {
 public:
  Log(LogLevel level, bool with_time);

  bool shows(LogLevel level) const { return level >= level_; }
  void write(LogLevel level, const std::string& text) const;

 private:
  LogLevel level_;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace hvd::detail
