// Drives one group's operations from submission to completion.
//
// Whichever thread needs progress holds the next round and carries out what it agrees, one thread at a time. A caller
// that waits does so itself, at once, so a blocking call involves no other thread. The background thread steps in when
// an operation has been left alone for the cycle time, and sleeps while nothing is pending.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_set>

#include "worker_runtime/backends/owning_process.hpp"
#include "worker_runtime/cpu/executor.hpp"
#include "worker_runtime/engine/dropped_error.hpp"
#include "worker_runtime/engine/rounds.hpp"
#include "worker_runtime/engine/tuning_run.hpp"
#include "worker_runtime/gpu/gpu_executor.hpp"

namespace hvd::detail {

using Milliseconds = std::chrono::duration<double, std::milli>;

struct EngineSettings {
  SharedTunables tunables;
  Milliseconds cycle{};
  bool background_thread = true;
  std::optional<int> thread_core;
  std::vector<int> job_ranks;  ///< By rank in the group, for messages.
  std::string host;
  std::unique_ptr<TuningRun> tuning;  ///< On rank 0 of the world, with --autotune.
};

/// Handles keep the engine alive, but after stop() it touches none of what it was given by reference.
class Engine : public std::enable_shared_from_this<Engine>, common::NonMovable {
 public:
  Engine(HierarchicalCollectives& collectives, GpuExecutor& gpu_executor, Interruption& interruption,
         GroupProgressWriter& progress_writer, EngineSettings settings, Log log);
  ~Engine() { stop(); }

  /// Without `wake`, the caller must wait() next. Throws UsageError if the call cannot even be negotiated.
  void submit(const std::shared_ptr<Operation>& operation, bool wake);
  /// Until it is done, with or without an error. Only this, a true ready() or detach() frees its name, so that whether
  /// a name can be used again does not depend on timing, which differs between ranks.
  void wait(Operation& operation);
  bool ready(Operation& operation);
  /// Frees the caller's buffers without waiting for a peer to submit.
  void detach(Operation& operation);

  /// Gives the caller the error of an operation that is done, if it has one.
  void throw_error(Operation& operation);
  /// For an operation that is done, and whose caller will not ask for its error.
  void keep_error(const Operation& operation);
  DroppedError& dropped_error() { return dropped_error_; }

  /// Tells the other ranks that this one is going. Wait for the result.
  std::shared_ptr<Operation> leave();
  /// Fails whatever is pending, and ends the thread. Does not wait for a peer to submit.
  void stop();
  /// Whether the group ended, or runs, with all ranks in step.
  bool in_good_order();

  bool has_been_used();

  /// In any other process, nothing else may be called.
  const OwningProcess& process() const { return process_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  struct Closure {
    enum class Blame : std::uint8_t { peer, caller, other } blame;
    std::string reason;
  };

  void run_background_thread();
  void drive(Lock& lock);
  void negotiate_and_execute(Lock& lock);
  void execute(const std::vector<Agreed>& agreed, std::vector<Batch> batches, Lock& lock);
  void complete(const std::vector<Agreed>& agreed, const Batch& batch);
  void retune(bool has_announcement, const std::vector<Agreed>& agreed);
  void pause_for_news(Lock& lock);
  void strike_off(Operation& operation);
  void note_failure(const Operation& operation);
  void finish(Operation& operation, std::exception_ptr error);
  void free_name(Operation& operation);
  void close(Closure closure);
  void drop_detached(const Operation& operation);
  void fail_by_closure(Operation& operation);
  std::exception_ptr closure_error(const Operation& operation) const;

  HierarchicalCollectives& collectives_;
  GpuExecutor& gpu_executor_;
  Interruption& interruption_;
  GroupProgressWriter& progress_writer_;
  EngineSettings settings_;
  Log log_;
  Recorder* recorder_;
  OwningProcess process_;
  DroppedError dropped_error_{progress_writer_.rank_writer().weak_from_this().lock()};
  std::atomic<std::uint64_t> errors_thrown_ = 0;
  std::atomic<bool> closure_is_known_ = false;  ///< To the program, from an error that it was thrown.

  // These belong to the thread that drives.
  Negotiation negotiation_;
  Executor executor_;
  TunedSettings announcement_;
  protocol::Instant last_completion_ = 0;  ///< Only with a recorder.
  int idle_rounds_ = 0;
  std::size_t rounds_ = 0;
  std::size_t coordinator_rounds_ = 0;

  std::mutex mutex_;
  std::condition_variable for_callers_;
  std::condition_variable for_background_;
  std::condition_variable for_driver_;
  std::vector<std::shared_ptr<Operation>> queued_;  ///< Pending, and not yet in the negotiation.
  std::unordered_set<std::shared_ptr<Operation>> pending_;
  std::unordered_set<std::string_view> pending_names_;
  Clock::time_point due_;
  bool driving_ = false;
  bool background_sleeps_ = false;
  bool joining_ = false;
  bool leaving_ = false;
  bool in_good_order_ = true;
  bool stopped_ = false;
  bool has_been_used_ = false;
  int waiting_callers_ = 0;
  std::optional<Closure> closure_;
  std::thread background_;
};

}  // namespace hvd::detail
