#include <hvd/handle.hpp>

#include "worker_runtime/engine/engine.hpp"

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
  detail::Engine& engine = *operation_->engine;
  if (engine.process().is_this_one()) engine.wait(*operation_);
  if (!operation_->done) engine.process().require("pending operations");
  engine.throw_error(*operation_);
}

bool Handle::ready() const {
  if (!operation_) return true;
  detail::Engine& engine = *operation_->engine;
  // In a forked child, wait() returns or throws at once.
  return !engine.process().is_this_one() || engine.ready(*operation_);
}

void Handle::release() noexcept {
  if (!operation_) return;
  detail::Engine& engine = *operation_->engine;
  if (!engine.process().is_this_one()) return detail::leak(operation_);
  if (operation_->error_seen) return;
  if (std::uncaught_exceptions() <= exceptions_at_start_) {
    engine.wait(*operation_);
    return engine.keep_error(*operation_);
  }
  try {
    engine.detach(*operation_);
  } catch (const std::exception&) {
    // Where there was no memory for a copy, waiting is all that keeps the buffer safe.
    engine.wait(*operation_);
  }
}

}  // namespace hvd
