#include "worker_runtime/engine/engine.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <hvd/error.hpp>

#include "worker_runtime/backends/runtime_thread.hpp"

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

/// Beside a longer transfer, handing it to another thread costs next to nothing.
constexpr std::size_t kShortRoundBytes = std::size_t{1} << 20;

bool bind_to_core(std::thread& thread, int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  return ::pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores) == 0;
}

}  // namespace

/// Publishes and records that a caller waits for a pending operation. Made and destroyed under the engine's mutex.
class Engine::Waiting : common::NonMovable {
 public:
  Waiting(Engine& engine, Operation& operation)
      : engine_(engine),
        operation_(operation),
        rank_writer_(engine.progress_writer_.rank_writer()),
        began_(rank_writer_.times_waits() ? protocol::precise_instant() : 0),
        recorded_(operation.span.begin != 0 ? rank_writer_.recorder()->begin_wait(operation.span.name) : 0) {
    ++operation_.waiters;
    engine_.progress_writer_.set_awaited(operation_.progress_entry, true);
  }

  ~Waiting() {
    --operation_.waiters;
    if (engine_.stopped_) return;
    if (!operation_.done && operation_.waiters == 0 && !operation_.is_left_to_stream)
      engine_.progress_writer_.set_awaited(operation_.progress_entry, false);
    if (began_ != 0) rank_writer_.add_wait(began_);
    if (recorded_ != 0) rank_writer_.recorder()->end_wait(operation_.span.name, recorded_, true);
  }

 private:
  Engine& engine_;
  Operation& operation_;
  ProgressWriter& rank_writer_;
  protocol::Instant began_;
  protocol::Instant recorded_;
};

Engine::Engine(HierarchicalCollectives& collectives, GpuExecutor& gpu, std::unique_ptr<RoundRunner> runner,
               Interruption& interruption, GroupProgressWriter& progress_writer, EngineSettings settings, Log log)
    : collectives_(collectives),
      interruption_(interruption),
      progress_writer_(progress_writer),
      has_background_thread_(settings.background_thread),
      errors_(progress_writer.rank_writer().shared_from_this(), log),
      gpu_(gpu),
      runner_(std::move(runner)),
      pending_(progress_writer, collectives.topology().rank, std::move(settings.job_ranks)),
      gpu_progress_(gpu, pending_, progress_writer, log),
      cycle_(std::chrono::round<Clock::duration>(settings.cycle)),
      gpu_cycle_(std::chrono::round<Clock::duration>(settings.gpu_cycle)),
      point_to_point_(collectives.backend(), interruption, settings.background_thread, std::move(settings.has_left),
                      {.begun =
                           [this](Operation& operation) {
                             const Lock lock(mutex_);
                             pending_.mark_begun(operation);
                           },
                       .done = std::bind_front(&Engine::complete_point_to_point, this)}) {
  if (!has_background_thread_) return;
  waker_.emplace(interruption, [this] { for_background_.notify_one(); });
  background_ = start_runtime_thread("hvd-background", [this] { run_background_thread(); });
  if (settings.thread_core && !bind_to_core(background_, *settings.thread_core))
    log.write(LogLevel::warning,
              fmt::format("--thread-affinity: this process cannot use core {}", *settings.thread_core));
}

void Engine::submit(const OperationPtr& operation, bool blocking, std::optional<std::chrono::milliseconds> timeout) {
  const bool is_collective = !is_point_to_point(operation->signature.kind);
  const bool is_limited = blocking && timeout && has_background_thread_;
  if (!is_collective && !blocking && !has_background_thread_) {
    throw UsageError(describe(*operation) +
                     ": the asynchronous form needs a thread, so initialize MPI with MPI_THREAD_MULTIPLE");
  }
  has_been_used_.store(true, std::memory_order_relaxed);
  operation->is_held_by_caller = blocking && !is_limited;
  Lock lock(mutex_);
  operation->engine = shared_from_this();
  errors_.on_submitted(*operation);
  if (close_reason_) {
    set_close_error(*operation);
    operation->done = true;
    return;
  }
  const bool is_first_queued = !pending_.has_queued();
  pending_.add(operation);
  if (is_collective) {
    for_driver_.notify_one();
    if (is_limited)
      return static_cast<void>(wait_for(lock, *operation, *timeout, *timeout > 0ms ? Stage::done : Stage::enqueued));
    if (blocking) return wait(lock, *operation);
    if (is_first_queued) due_ = Clock::now() + (operation->signature.on_gpu ? gpu_cycle_ : cycle_);
    if (pending_.is_leaving()) due_ = Clock::now();
    if (background_wait_ != BackgroundWait::none || pending_.is_leaving()) for_background_.notify_one();
    return;
  }
  if (is_limited) {
    lock.unlock();
    point_to_point_.start(operation, false);
    return static_cast<void>(wait_for(*operation, *timeout));
  }
  std::optional<Waiting> waiting;
  if (blocking) waiting.emplace(*this, *operation);
  lock.unlock();
  point_to_point_.start(operation, blocking);
  lock.lock();
  if (blocking) for_callers_.wait(lock, [&] { return operation->done.load(); });
}

void Engine::wait(Operation& operation) {
  if (operation.was_awaited.load(std::memory_order_acquire)) return;
  Lock lock(mutex_);
  wait(lock, operation);
}

bool Engine::has_reached(const Operation& operation, Stage stage) const {
  return operation.done || (stage == Stage::enqueued && gpu_progress_.can_streams_wait_for(operation));
}

void Engine::need(Operation& operation, Stage stage) {
  if (!operation.signature.on_gpu || operation.needed >= stage) return;
  operation.needed = stage;
  for_background_.notify_one();
}

void Engine::wait(Lock& lock, Operation& operation, Stage stage) {
  const bool is_collective = !is_point_to_point(operation.signature.kind);
  std::optional<Waiting> waiting;
  if (!has_reached(operation, stage)) waiting.emplace(*this, operation);
  operation.needed = std::max(operation.needed, stage);
  while (!has_reached(operation, stage)) {
    if (is_collective && !driving_) {
      drive(lock);
      continue;
    }
    waiting_drivers_ += is_collective ? 1 : 0;
    for_callers_.wait(lock);
    waiting_drivers_ -= is_collective ? 1 : 0;
  }
  pending_.free_name(operation);
  if (operation.done) operation.was_awaited.store(true, std::memory_order_release);
  if (background_wait_ == BackgroundWait::endless && !close_reason_ && !driving_ && has_work())
    for_background_.notify_one();
}

bool Engine::wait_for(Operation& operation, std::chrono::milliseconds timeout) {
  Lock lock(mutex_);
  return wait_for(lock, operation, timeout);
}

bool Engine::wait_for(Lock& lock, Operation& operation, std::chrono::milliseconds timeout, Stage stage) {
  if (has_background_thread_ && !has_reached(operation, stage)) {
    const Waiting waiting(*this, operation);
    operation.needed = std::max(operation.needed, stage);
    if (timeout > 0ms && !driving_ && !operation.is_enqueued && !is_point_to_point(operation.signature.kind))
      drive_if_short(lock);
    if (!has_reached(operation, stage)) {
      due_ = Clock::now();
      for_background_.notify_one();
      if (!for_callers_.wait_for(lock, timeout, [&] { return has_reached(operation, stage); })) return false;
    }
  }
  wait(lock, operation, stage);
  return true;
}

bool Engine::wait_in_streams(Operation& operation, std::span<void* const> streams,
                             std::optional<std::chrono::milliseconds> timeout) {
  Lock lock(mutex_);
  // Without the background thread, nobody would see a failure.
  const bool may_leave = !operation.done && has_background_thread_ && !gpu_.must_survive_failures();
  const Stage stage = may_leave ? Stage::enqueued : Stage::done;
  if (may_leave) gpu_progress_.ask_for_stream_waits();
  if (!timeout) wait(lock, operation, stage);
  if (timeout && !wait_for(lock, operation, *timeout, stage)) return false;
  if (operation.done) return true;
  operation.is_left_to_stream = true;
  progress_writer_.set_awaited(operation.progress_entry, true);
  lock.unlock();
  for (void* stream : streams) {
    for (const GpuHandle& end : operation.gpu_ends) operation.gpu_input->gpu->enqueue_wait(stream, end);
  }
  return true;
}

void Engine::drive_if_short(Lock& lock) {
  std::size_t bytes = 0;
  for (const OperationPtr& operation : pending_.collectives()) {
    const Signature& signature = operation->signature;
    if (operation->is_enqueued || (signature.on_gpu && gpu_.only_enqueues(signature))) continue;
    const Kind kind = signature.kind;
    // The others can bring any number of bytes from the peers, or wait for a GPU.
    const bool has_known_size = kind <= Kind::broadcast || kind == Kind::reducescatter || kind == Kind::barrier;
    bytes += signature.bytes();
    if (bytes > kShortRoundBytes || !has_known_size || signature.on_gpu) return;
  }
  driving_ = true;
  lock.unlock();
  const bool are_peers_coming = collectives_.meet_peers();
  lock.lock();
  if (are_peers_coming) return drive(lock);
  driving_ = false;
  for_callers_.notify_all();
}

bool Engine::ready(Operation& operation) {
  // Without the thread, polling would never see it done.
  if (!has_background_thread_ || operation.done) {
    wait(operation);
    return true;
  }
  if (!operation.signature.on_gpu) return false;
  const Lock lock(mutex_);
  need(operation, Stage::done);
  return false;
}

void Engine::on_done(Operation& operation, DoneCallback callback) {
  Lock lock(mutex_);
  need(operation, Stage::done);
  if (!operation.done) return operation.callbacks.push_back(std::move(callback));
  lock.unlock();
  errors_.mark_seen(operation);
  callback(operation.error);
}

void Engine::detach(Operation& operation) {
  if (operation.is_left_to_stream) return;
  Lock lock(mutex_);
  if (operation.in_transfer) need(operation, Stage::done);
  ++operation.waiters;
  for_callers_.wait(lock, [&] { return operation.done || !operation.in_transfer; });
  --operation.waiters;
  if (operation.done) {
    pending_.free_name(operation);
  } else {
    operation.release_buffers();
    operation.detached = true;
  }
  errors_.on_detached(operation);
}

void Engine::stop_point_to_point() {
  is_ending_ = true;
  point_to_point_.stop();
}

OperationPtr Engine::leave() {
  if (OperationPtr earlier = leave_.lock()) return earlier;
  auto operation = std::make_shared<Operation>();
  leave_ = operation;
  operation->signature.kind = Kind::leave;
  submit(operation, false);
  return operation;
}

void Engine::stop() {
  Lock lock(mutex_);
  if (!close_reason_) {
    is_synchronized_ = false;
    interruption_.raise("the session has ended", Interruption::Cause::ended);
    for_driver_.notify_one();
  }
  for_callers_.wait(lock, [this] { return !driving_; });
  if (!close_reason_) {
    driving_ = true;
    gpu_progress_.abort(lock, "the session has ended", false);
    driving_ = false;
    for_callers_.notify_all();
  }
  close({CloseReason::Cause::ended, "the session has ended"});
  lock.unlock();
  stop_point_to_point();
  lock.lock();
  stopped_ = true;
  lock.unlock();
  if (background_.joinable()) background_.join();
  waker_.reset();
  callbacks_.finish();
}

bool Engine::is_synchronized() {
  const Lock lock(mutex_);
  return is_synchronized_;
}

Engine::Clock::time_point Engine::next_round_due() {
  constexpr Clock::time_point kAtOnce;
  const Clock::time_point for_queued = pending_.are_all_queued() ? due_ : kAtOnce;
  if (!gpu_.has_unconfirmed()) return for_queued;
  return interruption_.raised() ? kAtOnce : gpu_progress_.next_round_due(for_queued, gpu_cycle_);
}

void Engine::run_background_thread() {
  Lock lock(mutex_);
  while (!close_reason_) {
    if (driving_ || waiting_drivers_ > 0 || !has_work()) {
      background_wait_ = BackgroundWait::endless;
      for_background_.wait(lock);
    } else if (const Clock::time_point due = next_round_due(); Clock::now() < due) {
      if (!pending_.has_queued()) background_wait_ = BackgroundWait::until_gpu_check;
      for_background_.wait_until(lock, due);
    } else {
      drive(lock);
    }
    background_wait_ = BackgroundWait::none;
  }
}

void Engine::drive(Lock& lock) {
  driving_ = true;
  std::optional<CloseReason> failure;
  try {
    run_round(lock);
  } catch (const PeerLostError& error) {
    failure = {CloseReason::Cause::peer_lost, error.what()};
  } catch (const UsageError& error) {
    failure = {CloseReason::Cause::ended, error.what()};
  } catch (const std::exception& error) {
    failure = {CloseReason::Cause::failure, error.what()};
  }
  if (!lock.owns_lock()) lock.lock();
  if (failure) {
    // A rank that ends its own session leaves it to the launcher to tell the others, which names the rank.
    if (!interruption_.is_own()) collectives_.abandon();
    gpu_progress_.abort(lock, failure->text, failure->cause == CloseReason::Cause::peer_lost);
    is_synchronized_ = false;
    close(std::move(*failure));
  }
  driving_ = false;
  for_callers_.notify_all();
}

void Engine::run_round(Lock& lock) {
  if (gpu_.has_unconfirmed()) gpu_progress_.wait_for_awaited_round(lock);
  const bool is_all_new = pending_.are_all_queued();
  pending_.take_queued(submitted_);
  if (is_all_new && submitted_.size() == 1) runner_->attach(*submitted_.front());
  const GpuVote vote = gpu_progress_.vote();
  lock.unlock();
  // A rank that has gone may have left its ready bits behind, which would lead into a transfer that cannot end.
  interruption_.check_when_due();
  Round round = runner_->negotiate(submitted_, vote);
  lock.lock();
  gpu_progress_.on_negotiated(round);
  if (round.cycle_ms) cycle_ = gpu_cycle_ = std::chrono::round<Clock::duration>(Milliseconds(*round.cycle_ms));
  for (const Agreed& agreed : round.agreed) {
    if (Operation* operation = operation_of(agreed)) pending_.mark_begun(*operation);
  }
  // An allocator is the program's code, which may take any lock.
  const bool is_brief = round.needs_no_peer && !operation_of(round.agreed.front())->allocate;
  if (!is_brief) lock.unlock();
  runner_->execute(round, [this, is_brief](const Agreed& agreed) {
    Operation& operation = *operation_of(agreed);
    const std::string& mismatch = agreed.decision->error;
    const Lock again = is_brief ? Lock() : Lock(mutex_);
    operation.error = mismatch.empty() ? operation.result_error : std::make_exception_ptr(UsageError(mismatch));
    complete(operation);
  });
  if (!is_brief) lock.lock();
  gpu_progress_.on_executed(round);
  runner_->end_round();

  if (!round.leaving_ranks.empty()) {
    runner_->log_summary();
    if (pending_.is_leaving()) return close({CloseReason::Cause::ended, "the session or process set has ended"});
    for (int& rank : round.leaving_ranks) rank = pending_.job_rank(rank);
    progress_writer_.rank_writer().note_gone(round.leaving_ranks.front());
    return close({CloseReason::Cause::peer_lost, describe_ranks(round.leaving_ranks) + " left without taking part"});
  }
  const bool waits_only_for_gpus = !pending_.has_queued() && pending_.are_all_queued();
  idle_rounds_ = round.had_submissions || round.gpu.ended_rounds > 0 || waits_only_for_gpus ? 0 : idle_rounds_ + 1;
  if (idle_rounds_ == 0) return;
  // Every rank waits for something that another has not submitted. Rounds grow rarer, so that this costs no CPU.
  const auto pause = std::min<std::chrono::microseconds>(20us * (1 << std::min(idle_rounds_ / 2, 10)), 10ms);
  for_driver_.wait_for(lock, pause, [this] { return pending_.has_queued() || interruption_.raised(); });
}

void Engine::close(CloseReason reason) {
  if (close_reason_) return;
  close_reason_ = std::move(reason);
  pending_.take_queued(submitted_);
  submitted_.clear();
  while (!pending_.collectives().empty()) {
    const OperationPtr operation = pending_.collectives().front();
    set_close_error(*operation);
    complete(*operation);
  }
  // The operations that it holds would keep this engine alive.
  runner_.reset();
  for_background_.notify_one();
}

void Engine::set_close_error(Operation& operation) {
  const CloseReason& reason = *close_reason_;
  const std::string text = fmt::format("{}: {}", describe(operation), reason.text);
  operation.failed_by_close = true;
  if (reason.cause == CloseReason::Cause::peer_lost) {
    if (!stopped_ && operation.signature.kind != Kind::leave) progress_writer_.note_peer_lost(operation);
    operation.error = std::make_exception_ptr(PeerLostError(text));
  } else if (reason.cause == CloseReason::Cause::ended) {
    operation.error = std::make_exception_ptr(UsageError(text));
  } else {
    operation.error = std::make_exception_ptr(Error(text));
  }
}

void Engine::complete_point_to_point(const OperationPtr& operation, std::exception_ptr error,
                                     std::optional<int> left_rank) {
  const Lock lock(mutex_);
  const bool has_failed = error != nullptr;
  operation->error = has_failed ? std::move(error) : operation->result_error;
  operation->failed_by_close = has_failed && !left_rank && (interruption_.raised() || is_ending_);
  operation->peer_has_left = left_rank.has_value();
  if (left_rank) progress_writer_.rank_writer().note_gone(pending_.job_rank(*left_rank));
  if (left_rank || (has_failed && interruption_.raised() && !interruption_.is_own()))
    progress_writer_.note_peer_lost(*operation);
  complete(*operation);
}

void Engine::complete(Operation& operation) {
  pending_.remove(operation, operation.error != nullptr);
  if (operation.detached) pending_.free_name(operation);
  errors_.on_finished(operation);
  std::exception_ptr outcome = operation.error;
  if (operation.detached && !outcome) outcome = std::make_exception_ptr(Error(describe(operation) + " was detached"));
  operation.done.store(true, std::memory_order_release);
  if (operation.waiters > 0) for_callers_.notify_all();
  for (DoneCallback& callback : operation.callbacks) {
    callbacks_.post([this, outcome, own = std::move(callback)] {
      try {
        own(outcome);
      } catch (...) {
        errors_.keep(std::current_exception());
      }
    });
  }
  operation.callbacks.clear();
}

}  // namespace hvd::detail
