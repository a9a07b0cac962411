// Drives one group's operations from submission to completion.
//
// Whichever thread needs progress runs the next round of collectives, one thread at a time. A caller that waits does so
// itself, at once, so a blocking call involves no other thread. The background thread steps in when an operation has
// been left alone for the cycle time, and sleeps while nothing is pending. Sends and receives take no part in the
// rounds: see point_to_point.hpp.
//
// An operation on the GPU is enqueued in one round, and done in a later one that confirms it. Unless the host waits for
// it, that is simply the next round that other operations bring about: see gpu_progress.hpp.
#pragma once

#include "worker_runtime/backends/owning_process.hpp"
#include "worker_runtime/engine/callback_thread.hpp"
#include "worker_runtime/engine/gpu_progress.hpp"
#include "worker_runtime/engine/point_to_point.hpp"
#include "worker_runtime/engine/unreported_errors.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace hvd::detail {

using Milliseconds = std::chrono::duration<double, std::milli>;

struct EngineSettings {
  Milliseconds cycle{};
  Milliseconds gpu_cycle{};
  bool background_thread = true;
  std::optional<int> thread_core;
  std::vector<int> job_ranks;  ///< By rank in the group.
  PointToPoint::HasLeft has_left;
};

/// Handles keep the engine alive, but after stop() it touches none of what it was given by reference.
class Engine : public std::enable_shared_from_this<Engine>, common::NonMovable {
 public:
  Engine(HierarchicalCollectives& collectives, GpuExecutor& gpu, std::unique_ptr<RoundRunner> runner,
         Interruption& interruption, GroupProgressWriter& progress_writer, EngineSettings settings, Log log);
  ~Engine() { stop(); }

  /// With `blocking`, it also waits. Throws UsageError if the call cannot even be negotiated.
  void submit(const OperationPtr& operation, bool blocking, std::optional<std::chrono::milliseconds> timeout = {});
  /// Until it is done, with or without an error. This frees its name, as do a true wait_for() or ready(), and detach().
  void wait(Operation& operation);
  /// A round cannot be left halfway, so it leaves those to the background thread that may take long.
  bool wait_for(Operation& operation, std::chrono::milliseconds timeout);
  /// Waits only until the operation is enqueued, where it can, and leaves the rest to these streams. Returns as
  /// wait_for() does.
  bool wait_in_streams(Operation& operation, std::span<void* const> streams,
                       std::optional<std::chrono::milliseconds> timeout);
  bool ready(Operation& operation);
  void on_done(Operation& operation, DoneCallback callback);
  /// Frees the caller's buffers without waiting for a peer to submit.
  void detach(Operation& operation);

  /// Ends this rank's sends and receives that have not been matched, and waits for the others.
  void stop_point_to_point();
  /// Tells the other ranks that this one is going. Wait for the result. It can be called again.
  OperationPtr leave();
  /// Fails whatever is pending, and ends the threads. Does not wait for a peer to submit.
  void stop();

  UnreportedErrors& errors() { return errors_; }
  /// Whether the group ended, or runs, with all ranks in the same round.
  bool is_synchronized();
  bool has_been_used() const { return has_been_used_; }
  /// In any other process, nothing else may be called.
  const OwningProcess& process() const { return process_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  /// Why the group takes no more operations.
  struct CloseReason {
    enum class Cause : std::uint8_t { peer_lost, ended, failure } cause;
    std::string text;
  };
  /// The background thread's waits that a new operation must end.
  enum class BackgroundWait : std::uint8_t { none, endless, until_gpu_check };
  class Waiting;

  bool has_reached(const Operation& operation, Stage stage) const;
  void need(Operation& operation, Stage stage);
  void wait(Lock& lock, Operation& operation, Stage stage = Stage::done);
  bool wait_for(Lock& lock, Operation& operation, std::chrono::milliseconds timeout, Stage stage = Stage::done);
  void drive_if_short(Lock& lock);
  bool has_work() const { return !pending_.collectives().empty() || gpu_.has_unconfirmed(); }
  Clock::time_point next_round_due();
  void run_background_thread();
  void drive(Lock& lock);
  void run_round(Lock& lock);
  void close(CloseReason reason);
  void set_close_error(Operation& operation);
  void complete_point_to_point(const OperationPtr& operation, std::exception_ptr error, std::optional<int> left_rank);
  void complete(Operation& operation);

  HierarchicalCollectives& collectives_;
  Interruption& interruption_;
  GroupProgressWriter& progress_writer_;
  bool has_background_thread_;
  OwningProcess process_;
  UnreportedErrors errors_;
  std::atomic<bool> has_been_used_ = false;
  std::atomic<bool> is_ending_ = false;

  // These belong to the thread that drives, and while none does, to the one that holds the mutex.
  GpuExecutor& gpu_;
  std::unique_ptr<RoundRunner> runner_;
  std::vector<OperationPtr> submitted_;
  int idle_rounds_ = 0;

  std::mutex mutex_;
  std::condition_variable for_callers_;
  std::condition_variable for_background_;
  std::condition_variable for_driver_;
  PendingOperations pending_;
  GpuProgress gpu_progress_;
  Clock::duration cycle_;
  Clock::duration gpu_cycle_;
  Clock::time_point due_;  ///< When the background thread takes over the queued collectives.
  bool driving_ = false;
  BackgroundWait background_wait_ = BackgroundWait::none;
  int waiting_drivers_ = 0;  ///< Callers that will run the next round themselves.
  bool is_synchronized_ = true;
  bool stopped_ = false;
  std::weak_ptr<Operation> leave_;
  std::optional<CloseReason> close_reason_;

  std::optional<Interruption::Waker> waker_;
  CallbackThread callbacks_;
  PointToPoint point_to_point_;
  std::thread background_;
};

}  // namespace hvd::detail
