// The messages with which the driver and the agents watch each other and the ranks. Times are seconds.
// Any change here raises kProtocolVersion, in messages.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/wire/commits.hpp"
#include "worker_runtime/protocol/progress.hpp"

namespace hvdrun::wire {

/// The durations that the timeouts apply to, of one rank or the worst of several. The first three are 0 unless that
/// stall or step is under way. A hold pauses the timeouts: a long phase, or output that the user does not read.
struct WaitTimes {
  double stalled = 0;  ///< An operation has been pending, or the process stopped, for this long.
  double first_step = 0;
  double later_step = 0;
  double since_timeouts_paused = protocol::kLongAgo;  ///< Since the last hold ended; 0 during one.
  double since_first_step = protocol::kLongAgo;       ///< Since it ended; 0 during it.

  // A hold does not pause these two.
  double frozen = 0;
  double blocked = protocol::kLongAgo;  ///< Waiting for peers to submit. Of several ranks, the shortest.

  void merge(const WaitTimes& other) {
    frozen = std::max(frozen, other.frozen);
    blocked = std::min(blocked, other.blocked);
    stalled = std::max(stalled, other.stalled);
    first_step = std::max(first_step, other.first_step);
    later_step = std::max(later_step, other.later_step);
    since_timeouts_paused = std::min(since_timeouts_paused, other.since_timeouts_paused);
    since_first_step = std::min(since_first_step, other.since_first_step);
  }
};

/// Which steps that libhvd has not marked the step timeouts apply to. The user has to ask for that.
struct StepTimeoutScope {
  bool heartbeats = false;  ///< And a Python worker's first step.
  bool later_python_steps = false;
};

struct AgentKeepalive {
  double time = 0;  ///< On the agent's own clock.
  WaitTimes clocks;
  std::vector<int> frozen_ranks;
  CommitMark commit;
};

struct DriverKeepalive {
  bool suspending = false;  ///< Ctrl-Z: until the next keepalive, silence means nothing.
};

struct RankQuery {
  std::uint32_t id = 0;
};

enum class ProcessState : std::uint8_t { starting, running, sleeping, in_kernel, stopped, exited, last = exited };
enum class StepSource : std::uint8_t { none, runtime, heartbeat, python, last = python };

/// Where a Python worker's main thread is.
struct PythonPosition {
  std::string activity;  ///< "waiting for its DataLoader", if the stack shows something of the kind.
  std::string location;  ///< In the user's code: "train.py:88 in main".
  bool holds_gil = false;
  bool is_outdated = false;  ///< The process cannot answer, so this is from its last sample.
};

/// The figures are of the rank's process together with its descendants.
struct RankStatus {
  int rank = 0;
  int pid = 0;
  ProcessState state = ProcessState::starting;
  double cpu_load = 0;  ///< In cores.
  std::uint64_t resident_bytes = 0;
  WaitTimes clocks;
  StepSource step_source = StepSource::none;
  protocol::Progress progress;
  bool main_thread_waits_for_lock = false;  ///< Also true if it joins another thread.
  std::uint64_t io_bytes = 0;               ///< Read and written so far, sockets included.
  std::optional<PythonPosition> python;     ///< If the Python hook runs in it.
};

struct RankQueryReply {
  std::uint32_t id = 0;
  std::vector<RankStatus> ranks;
};

enum class StackKind : std::uint8_t {
  main_thread,
  from_hook,   ///< The same, but only where the Python hook has it, so that no process is held up.
  all_native,  ///< Of every thread, one after the other, also of a Python program.
  last = all_native
};

struct StackRequest {
  std::uint32_t id = 0;
  std::vector<int> ranks;  ///< The most wanted first.
  double seconds = 0;
  StackKind kind = StackKind::main_thread;
};

struct RankStack {
  int rank = 0;
  std::vector<std::string> frames;  ///< Of the main thread, innermost first.
  std::string problem;              ///< Why there are none.
};

struct StackReply {
  std::uint32_t id = 0;
  std::vector<RankStack> stacks;
};

/// The process that calls MPI_Init for a rank. Empty if it cannot be told.
struct MpiCaller {
  int pid = 0;
  std::vector<std::string> process_chain;  ///< The names of the processes from the rank's own down to the caller.
  bool descends_from_mpi_program = false;
};

/// The rank has begun MPI_Init, which waits for every other rank.
struct MpiInitStarted {
  int rank = 0;
  bool is_horovod = false;  ///< The call is Horovod's hvd.init() on Gloo.
  MpiCaller caller{};
};

/// The first invalid line of a rank's HVD_HEARTBEAT.
struct UnknownHeartbeat {
  int rank = 0;
  std::string word;
};

struct PythonNotice {
  enum class Kind : std::uint8_t {
    trains_alone,  ///< It takes optimizer steps, but has joined no process group.
    hook_is_off,
    last = hook_is_off
  };
  int rank = 0;
  Kind kind = Kind::trains_alone;
  std::string reason;
};

/// A Python worker is about to print a traceback, unless another rank has printed an equal one.
struct TracebackQuery {
  int rank = 0;
  std::uint64_t digest = 0;
};

struct TracebackAnswer {
  int rank = 0;
  int first_rank = 0;  ///< The first that asked about this digest.
};

/// A signal for the ranks.
struct ForwardSignal {
  int signal = 0;
};

}  // namespace hvdrun::wire
