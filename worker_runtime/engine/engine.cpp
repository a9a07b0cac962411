#include "worker_runtime/engine/engine.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <hvd/error.hpp>

#include "worker_runtime/engine/operation_records.hpp"
#include "worker_runtime/engine/quiet_thread.hpp"

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

bool pin(std::thread& thread, int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  return ::pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores) == 0;
}

void mark_in_transfer(const std::vector<Agreed>& agreed, const Batch& batch) {
  for (const Part& part : batch) {
    if (Operation* operation = operation_of(agreed[part.operation])) operation->in_transfer = true;
  }
}

void copy_input(Operation& operation) {
  if (!operation.signature.on_gpu) {
    for (Bytes& buffer : operation.buffers) buffer = operation.copies.emplace_back(buffer.begin(), buffer.end());
  } else if (operation.fault.empty()) {
    GpuInput& input = *operation.gpu_input;
    const GpuHandle stream = input.gpu->new_stream();
    for (const GpuHandle& event : input.events) input.gpu->enqueue_wait(stream.get(), event);
    for (Bytes& buffer : operation.buffers) {
      const Bytes copy = input.copies.emplace_back(input.gpu, buffer.size()).bytes();
      input.gpu->copy(stream.get(), copy, buffer);
      buffer = copy;
    }
  }
}

}  // namespace

Engine::Engine(HierarchicalCollectives& collectives, GpuExecutor& gpu_executor, Interruption& interruption,
               GroupProgressWriter& progress_writer, EngineSettings settings, Log log)
    : collectives_(collectives),
      gpu_executor_(gpu_executor),
      interruption_(interruption),
      progress_writer_(progress_writer),
      settings_(std::move(settings)),
      log_(std::move(log)),
      recorder_(progress_writer.rank_writer().recorder()),
      negotiation_(collectives.topology().rank, collectives.topology().size, settings_.tunables.cache_capacity,
                   settings_.host),
      executor_(collectives, log_, recorder_) {
  if (!settings_.background_thread) return;
  background_ = start_quiet_thread("hvd-background", [this] { run_background_thread(); });
  if (settings_.thread_core && !pin(background_, *settings_.thread_core)) {
    log_.write(LogLevel::warning,
               fmt::format("--thread-affinity: this process cannot use core {}", *settings_.thread_core));
  }
}

void Engine::submit(const std::shared_ptr<Operation>& operation, bool wake) {
  const Kind kind = operation->signature.kind;
  const Lock lock(mutex_);
  operation->engine = shared_from_this();
  operation->errors_thrown_before = errors_thrown_;
  has_been_used_ = true;
  if (closure_) {
    if (!stopped_) note_failure(*operation);
    return fail_by_closure(*operation);
  }
  const auto refuse = [&](std::string_view why) {
    throw UsageError(fmt::format("{}: {}", describe_operation(operation->name, kind), why));
  };
  if (leaving_) refuse("this communicator is being closed");
  if (joining_ && kind != Kind::leave) refuse("this rank has called join(), which must finish first");
  if (!operation->name.empty() && !pending_names_.insert(operation->name).second) {
    refuse("an operation with this name is still pending; call wait() on its handle first, or use another name");
  }
  operation->holds_name = !operation->name.empty();
  joining_ |= kind == Kind::join;
  leaving_ |= kind == Kind::leave;
  if (queued_.empty() || leaving_)
    due_ = Clock::now() + (leaving_ ? 0ns : std::chrono::round<Clock::duration>(settings_.cycle));
  queued_.push_back(operation);
  pending_.insert(operation);
  operation->shown_as = progress_writer_.add(*operation);
  if (recorder_ != nullptr) record_submission(*recorder_, *operation);
  for_driver_.notify_one();
  if (wake && (background_sleeps_ || leaving_)) for_background_.notify_one();
}

void Engine::wait(Operation& operation) {
  Lock lock(mutex_);
  operation.awaited = true;
  const bool is_timed = !operation.done && progress_writer_.rank_writer().times_waits();
  const protocol::Instant began = is_timed ? protocol::precise_instant() : 0;
  const protocol::Instant recorded =
      !operation.done && operation.span.begin != 0 ? recorder_->begin_wait(operation.span.name) : 0;
  if (!operation.done) progress_writer_.mark_awaited(operation.shown_as);
  while (!operation.done) {
    if (!driving_) {
      drive(lock);
      continue;
    }
    ++waiting_callers_;
    for_callers_.wait(lock);
    --waiting_callers_;
  }
  if (is_timed && !stopped_) progress_writer_.rank_writer().add_wait(began);
  if (recorded != 0 && !stopped_) recorder_->end_wait(operation.span.name, recorded, true);
  free_name(operation);
  if (!pending_.empty() && background_sleeps_) for_background_.notify_one();
}

bool Engine::ready(Operation& operation) {
  // Without the thread, polling would never see it done.
  if (settings_.background_thread && !operation.done) return false;
  wait(operation);
  return true;
}

void Engine::detach(Operation& operation) {
  Lock lock(mutex_);
  operation.awaited = true;
  for_callers_.wait(lock, [&] { return operation.done || !operation.in_transfer; });
  operation.is_given_up = errors_thrown_ != operation.errors_thrown_before;
  if (operation.done) {
    drop_detached(operation);
    return free_name(operation);
  }
  copy_input(operation);
  operation.detached = true;
}

/// An exception of the program's own says nothing about this operation, so its error must still come out.
void Engine::drop_detached(const Operation& operation) {
  if (!operation.error || operation.failed_by_closure) return;
  dropped_error_.remove_unseen(operation.error);
  if (!operation.is_given_up) keep_error(operation);
}

void Engine::throw_error(Operation& operation) {
  if (!operation.error) return;
  operation.error_seen = true;
  ++errors_thrown_;
  dropped_error_.remove_unseen(operation.error);
  if (operation.failed_by_closure) closure_is_known_ = true;
  std::rethrow_exception(operation.error);
}

void Engine::keep_error(const Operation& operation) {
  // A closure fails all pending operations at once, and one error is enough to tell the program so.
  if (!operation.error || (operation.failed_by_closure && closure_is_known_)) return;
  dropped_error_.remove_unseen(operation.error);
  if (!dropped_error_.keep(operation.error)) return;
  try {
    std::rethrow_exception(operation.error);
  } catch (const std::exception& error) {
    log_.write(LogLevel::error, fmt::format("an operation failed, and its handle was dropped: {}", error.what()));
  }
}

std::shared_ptr<Operation> Engine::leave() {
  auto operation = std::make_shared<Operation>();
  operation->signature.kind = Kind::leave;
  submit(operation, true);
  return operation;
}

void Engine::stop() {
  {
    Lock lock(mutex_);
    if (!closure_) {
      in_good_order_ = false;
      interruption_.raise("the session has ended");
      for_driver_.notify_one();
      for_callers_.wait(lock, [this] { return !driving_; });
      close({Closure::Blame::caller, "the session has ended"});
    }
    for_callers_.wait(lock, [this] { return !driving_; });
    stopped_ = true;
  }
  if (background_.joinable()) background_.join();
}

bool Engine::in_good_order() {
  const Lock lock(mutex_);
  return in_good_order_;
}

bool Engine::has_been_used() {
  const Lock lock(mutex_);
  return has_been_used_;
}

void Engine::run_background_thread() {
  Lock lock(mutex_);
  while (!closure_) {
    if (pending_.empty() || driving_ || waiting_callers_ > 0) {
      background_sleeps_ = true;
      for_background_.wait(lock);
      background_sleeps_ = false;
    } else if (pending_.size() == queued_.size() && Clock::now() < due_) {
      for_background_.wait_until(lock, Clock::time_point(due_));
    } else {
      drive(lock);
    }
  }
}

void Engine::drive(Lock& lock) {
  driving_ = true;
  const auto fail = [&](Closure::Blame blame, const char* reason) {
    if (!lock.owns_lock()) lock.lock();
    // A rank that ends its own session tells the others through the launcher.
    if (in_good_order_) {
      in_good_order_ = false;
      collectives_.abandon();
    }
    close({blame, reason});
  };
  try {
    negotiate_and_execute(lock);
  } catch (const PeerLostError& error) {
    fail(Closure::Blame::peer, error.what());
  } catch (const std::exception& error) {
    fail(Closure::Blame::other, error.what());
  }
  driving_ = false;
  for_callers_.notify_all();
}

void Engine::negotiate_and_execute(Lock& lock) {
  for (std::shared_ptr<Operation>& operation : queued_) negotiation_.submit(std::move(operation));
  queued_.clear();
  lock.unlock();
  // A rank that has gone may have left its ready bits behind, which would lead into a transfer that cannot end.
  interruption_.check_soon();
  if (recorder_ != nullptr) recorder_->mark_cycle();
  const RoundResult round =
      hold_round(negotiation_, collectives_, collectives_.topology().rank, collectives_.topology().size);
  retune(round.count.has_announcement, round.agreed);
  std::vector<Batch> batches = plan_batches(round.agreed, executor_.fusion_limits(settings_.tunables.fusion_bytes));
  ++rounds_;
  coordinator_rounds_ += round.count.needs_coordinator ? 1 : 0;

  lock.lock();
  if (recorder_ != nullptr) last_completion_ = protocol::precise_instant();
  for (const Batch& batch : batches) {
    for (const Part& part : batch) {
      Operation* operation = operation_of(round.agreed[part.operation]);
      if (operation == nullptr || operation->parts_left++ > 0) continue;
      progress_writer_.mark_begun(operation->shown_as);
      operation->span.agreed = last_completion_;
    }
  }
  execute(round.agreed, std::move(batches), lock);

  if (!round.leavers.empty()) {
    log_.write(LogLevel::debug, fmt::format("closed a communicator after {} rounds, {} of them through the coordinator",
                                            rounds_, coordinator_rounds_));
    if (settings_.tuning) settings_.tuning->warn_if_unfinished();
    std::vector<int> leavers;
    for (const int rank : round.leavers) leavers.push_back(settings_.job_ranks[rank]);
    if (!leaving_) progress_writer_.rank_writer().note_gone(leavers.front());
    return close(leaving_ ? Closure{Closure::Blame::caller, "the session or process set has ended"}
                          : Closure{Closure::Blame::peer, describe_ranks(leavers) + " left without taking part"});
  }
  idle_rounds_ = round.count.had_news ? 0 : idle_rounds_ + 1;
  if (idle_rounds_ > 0) pause_for_news(lock);
}

void Engine::execute(const std::vector<Agreed>& agreed, std::vector<Batch> batches, Lock& lock) {
  std::vector<Batch> on_gpu;
  for (Batch& batch : batches) {
    const Decision& decision = *agreed[batch.front().operation].decision;
    if (decision.signature.on_gpu && decision.error.empty()) {
      on_gpu.push_back(std::move(batch));
      continue;
    }
    mark_in_transfer(agreed, batch);
    lock.unlock();
    executor_.run(agreed, batch);
    lock.lock();
    complete(agreed, batch);
  }
  if (on_gpu.empty()) return;
  for (const Batch& batch : on_gpu) mark_in_transfer(agreed, batch);
  lock.unlock();
  gpu_executor_.run(agreed, on_gpu, [&](const Batch& batch) {
    const Lock again(mutex_);
    complete(agreed, batch);
  });
  lock.lock();
}

void Engine::complete(const std::vector<Agreed>& agreed, const Batch& batch) {
  if (recorder_ != nullptr) {
    const protocol::Instant began = std::exchange(last_completion_, protocol::precise_instant());
    record_transfer(*recorder_, agreed, batch, last_completion_ - began);
  }
  for (const Part& part : batch) {
    Operation* operation = operation_of(agreed[part.operation]);
    if (operation == nullptr || --operation->parts_left > 0) continue;
    const std::string& error = agreed[part.operation].decision->error;
    strike_off(*operation);
    if (recorder_ != nullptr) record_end(*recorder_, *operation, last_completion_, !error.empty());
    finish(*operation, error.empty() ? nullptr : std::make_exception_ptr(UsageError(error)));
    pending_.erase(std::static_pointer_cast<Operation>(agreed[part.operation].ticket));
  }
}

/// Rank 0 decides in one round and announces it in the next, so all ranks plan and move each round's batches alike.
void Engine::retune(bool has_announcement, const std::vector<Agreed>& agreed) {
  if (has_announcement) {
    collectives_.broadcast(std::as_writable_bytes(std::span(&announcement_, 1)), 0);
    collectives_.change_forms(announcement_);
    negotiation_.set_cache_capacity(announcement_.cache ? settings_.tunables.cache_capacity : 0);
    settings_.tunables.fusion_bytes = announcement_.fusion_bytes;
    const Lock lock(mutex_);
    settings_.cycle = Milliseconds(announcement_.cycle_ms);
  }
  if (const auto next = settings_.tuning ? settings_.tuning->observe(agreed) : std::nullopt) {
    announcement_ = *next;
    negotiation_.announce();
  }
}

/// Every rank waits for something that another has not submitted. Rounds grow rarer, so that this costs no CPU.
void Engine::pause_for_news(Lock& lock) {
  const auto pause = std::min<std::chrono::microseconds>(20us * (1 << std::min(idle_rounds_ / 2, 10)), 10ms);
  for_driver_.wait_for(lock, pause, [this] { return !queued_.empty() || interruption_.raised(); });
}

void Engine::strike_off(Operation& operation) {
  progress_writer_.remove(operation.shown_as);
  progress_writer_.note_finished(operation);
  if (operation.signature.kind == Kind::join) progress_writer_.rank_writer().restart_step_clock();
}

void Engine::note_failure(const Operation& operation) {
  if (closure_->blame == Closure::Blame::peer && operation.signature.kind != Kind::leave) {
    progress_writer_.note_peer_lost(operation);
  }
}

void Engine::finish(Operation& operation, std::exception_ptr error) {
  if (operation.detached) free_name(operation);
  if (operation.signature.kind == Kind::join) joining_ = false;
  operation.error = std::move(error);
  if (operation.detached) {
    drop_detached(operation);
  } else if (operation.error && !operation.failed_by_closure && operation.signature.kind != Kind::leave) {
    dropped_error_.add_unseen(operation.error);
  }
  operation.done = true;
  if (operation.awaited) for_callers_.notify_all();
}

void Engine::free_name(Operation& operation) {
  if (operation.holds_name) {
    operation.holds_name = false;
    pending_names_.erase(operation.name);
  }
}

void Engine::close(Closure closure) {
  if (closure_) return;
  closure_ = std::move(closure);
  for (const std::shared_ptr<Operation>& operation : pending_) {
    progress_writer_.remove(operation->shown_as);
    if (recorder_ != nullptr) record_end(*recorder_, *operation, protocol::precise_instant(), true);
    note_failure(*operation);
    fail_by_closure(*operation);
  }
  pending_.clear();
  queued_.clear();
  // The operations that it holds would keep this engine alive.
  negotiation_ = Negotiation(0, 1, 0);
  executor_.release_memory();
  for_background_.notify_one();
}

void Engine::fail_by_closure(Operation& operation) {
  operation.failed_by_closure = true;
  finish(operation, closure_error(operation));
}

std::exception_ptr Engine::closure_error(const Operation& operation) const {
  const Closure& closure = *closure_;
  const std::string text =
      fmt::format("{}: {}", describe_operation(operation.name, operation.signature.kind), closure.reason);
  if (closure.blame == Closure::Blame::peer) return std::make_exception_ptr(PeerLostError(text));
  return closure.blame == Closure::Blame::caller ? std::make_exception_ptr(UsageError(text))
                                                 : std::make_exception_ptr(Error(text));
}

}  // namespace hvd::detail
