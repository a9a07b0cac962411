#include <hvd/handle.hpp>

#include "worker_runtime/core/engine.hpp"

namespace hvd {

Handle::Handle(std::shared_ptr<detail::Operation> operation)
    : operation_(std::move(operation)), exceptions_at_start_(std::uncaught_exceptions()) {}

Handle::Handle(Handle&& other) noexcept = default;

Handle& Handle::operator=(Handle&& other) noexcept {
  if (this == &other) return *this;
  release();
  operation_ = std::move(other.operation_);
  exceptions_at_start_ = other.exceptions_at_start_;
  return *this;
}

Handle::~Handle() { release(); }

void Handle::wait() {
  if (!operation_) return;
  operation_->engine->wait(*operation_);
  if (!operation_->error) return;
  operation_->error_seen = true;
  std::rethrow_exception(operation_->error);
}

bool Handle::ready() const { return !operation_ || operation_->engine->ready(*operation_); }

void Handle::release() noexcept {
  if (!operation_ || operation_->error_seen) return;
  detail::Engine& engine = *operation_->engine;
  try {
    if (std::uncaught_exceptions() > exceptions_at_start_) return engine.detach(*operation_);
    wait();
  } catch (const std::exception& error) {
    // Where there was no memory for a copy, waiting is all that keeps the buffer safe.
    engine.wait(*operation_);
    engine.log().write(detail::LogLevel::error,
                       std::string("a handle was dropped, and so was its error: ") + error.what());
  }
}

}  // namespace hvd
