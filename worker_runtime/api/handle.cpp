#include <hvd/error.hpp>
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
  if (engine.process().is_current()) engine.wait(*operation_);
  if (!operation_->done) engine.process().require("pending operations");
  engine.errors().throw_error_of(*operation_);
}

bool Handle::wait_for(std::chrono::duration<double> timeout) {
  if (operation_ && operation_->engine->process().is_current() &&
      !operation_->engine->wait_for(*operation_, detail::to_timeout(timeout.count()))) {
    return false;
  }
  wait();
  return true;
}

bool Handle::wait_in_stream(std::optional<GpuStream> stream, std::optional<std::chrono::duration<double>> timeout) {
  if (operation_ && operation_->gpu_input && operation_->engine->process().is_current()) {
    const std::vector<void*> streams = stream ? std::vector{stream->handle()} : operation_->gpu_input->streams;
    const auto limit = timeout ? std::optional(detail::to_timeout(timeout->count())) : std::nullopt;
    if (!operation_->engine->wait_in_streams(*operation_, streams, limit)) return false;
    if (!operation_->done) return true;
  }
  if (timeout) return wait_for(*timeout);
  wait();
  return true;
}

bool Handle::ready() const {
  if (!operation_) return true;
  detail::Engine& engine = *operation_->engine;
  // In a forked child, wait() returns or throws at once.
  return !engine.process().is_current() || engine.ready(*operation_);
}

void Handle::on_done(std::function<void(std::exception_ptr)> callback) {
  if (!callback) throw UsageError("Handle::on_done needs a function");
  if (!operation_) return callback(nullptr);
  // The callback may destroy this handle.
  const std::shared_ptr<detail::Operation> operation = operation_;
  operation->engine->process().require("pending operations");
  operation->engine->on_done(*operation, std::move(callback));
}

void Handle::detach() {
  if (!operation_) return;
  operation_->engine->process().require("pending operations");
  operation_->engine->detach(*operation_);
  operation_.reset();
}

std::vector<std::size_t> Handle::splits() const {
  return operation_ && (operation_->done || operation_->is_left_to_stream) ? operation_->received_rows
                                                                           : std::vector<std::size_t>{};
}

int Handle::rank() const { return operation_ && operation_->done ? operation_->result_rank : -1; }

void Handle::release() noexcept {
  if (!operation_) return;
  detail::Engine& engine = *operation_->engine;
  if (!engine.process().is_current()) return detail::leak(operation_);
  if (operation_->is_left_to_stream) return;
  const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  try {
    if (is_unwinding) return detach();
  } catch (const std::exception&) {
    // Where there was no memory for a copy, waiting is all that keeps the buffer safe.
  }
  engine.wait(*operation_);
  engine.errors().keep_error_of(*operation_);
}

}  // namespace hvd
