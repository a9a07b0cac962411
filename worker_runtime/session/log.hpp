#pragma once

#include <cstdint>
#include <string>

namespace hvd::detail {

enum class LogLevel : std::uint8_t { trace, debug, info, warning, error, fatal };

/// A session's messages, on stderr. Safe from any thread.
class Log {
 public:
  Log(LogLevel level, bool with_time) : level_(level), with_time_(with_time) {}

  bool shows(LogLevel level) const { return level >= level_; }
  void write(LogLevel level, const std::string& text) const;

 private:
  LogLevel level_;
  bool with_time_;
};

}  // namespace hvd::detail
