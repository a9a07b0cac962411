#include "worker_runtime/session/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace hvd::detail {

Log::Log(LogLevel level, bool with_time)
    : level_(level),
      logger_(std::make_shared<spdlog::logger>("hvd", std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  logger_->set_level(spdlog::level::trace);
  logger_->set_pattern(with_time ? "[%Y-%m-%d %H:%M:%S.%f] hvd %l: %v" : "hvd %l: %v");
}

void Log::write(LogLevel level, const std::string& text) const {
  // The two sets of levels are in the same order.
  if (shows(level)) logger_->log(static_cast<spdlog::level::level_enum>(level), text);
}

}  // namespace hvd::detail
