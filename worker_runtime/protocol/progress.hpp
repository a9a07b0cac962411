// What a worker's progress page says, as plain values. Times are seconds before the moment of reading.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace hvd::protocol {

inline constexpr double kLongAgo = std::numeric_limits<double>::infinity();
inline constexpr int kWorldGroup = 0;

struct PendingOperation {
  std::string label;      ///< "allreduce 'fc1.weight'".
  std::uint32_t key = 0;  ///< Equal on all ranks for operations that match.
  double seconds = 0;
  bool awaited = false;         ///< A caller is blocked in it.
  bool begun = false;           ///< Every rank has submitted it.
  bool by_main_thread = false;  ///< That caller is the process's first thread.
  std::optional<int> peer;      ///< The only rank that a send or a recv waits for.
  /// Its number in the group, where operations match by their order, as torch.distributed's do. Otherwise 0.
  std::uint64_t sequence = 0;
  std::string arguments;  ///< Of such a one, those that must be equal on all ranks: "1024 float32, root 0".
};

/// What keeps a GPU operation that has begun from ending.
enum class GpuWait : std::uint8_t { none, own_stream, nccl, last = nccl };

struct GroupProgress {
  /// Process sets are positive. torch.distributed's groups are negative.
  int id = kWorldGroup;
  /// The rank has called join(), or is leaving. Nobody waits for it to submit anything, and its wait has no time limit.
  bool in_untimed_wait = false;
  std::vector<PendingOperation> oldest;  ///< A few, awaited ones first.
  std::vector<std::uint32_t> keys;       ///< Of all pending operations, ascending.
  bool has_unlisted = false;             ///< More are pending than the page holds.
  GpuWait gpu_wait = GpuWait::none;
  std::optional<int> gone_member;  ///< The first that is known to have left the session without a goodbye.
  bool spans_job = true;           ///< Every rank is a member, even one whose page does not list the group.
  std::uint64_t submitted = 0;     ///< The highest sequence number so far.
  /// The first that has failed, unless a later one has succeeded. Its time is how long it was pending.
  std::optional<PendingOperation> failed;

  bool is_pytorch() const { return id < 0; }
};

struct StepProgress {
  std::uint64_t done = 0;
  std::optional<double> current;  ///< How long the open step has run.
  bool is_first = true;           ///< The open step, or else the next, has the first one's allowance.
  double since_first = kLongAgo;  ///< Since that one ended.
  double since_last = kLongAgo;
  double mean = 0;       ///< Of recent steps.
  double mean_busy = 0;  ///< Without the waits for collectives.
};

/// An operation has failed because of another rank.
struct PeerLoss {
  std::string operation;
  std::optional<int> rank;  ///< The first that is known to have gone.
  double seconds = 0;
};

struct Progress {
  StepProgress steps;
  double since_long_phase = kLongAgo;  ///< 0 during one.
  std::vector<GroupProgress> groups;
  std::vector<std::string> finished;  ///< The last few operations, oldest first.
  std::optional<PeerLoss> peer_loss;
  bool has_unreported_error = false;  ///< An operation has failed, and the program has not been thrown its error.

  /// The operation that has been pending for longest; null if there is none.
  const PendingOperation* longest_wait() const;
  /// In any group.
  bool in_untimed_wait() const { return std::ranges::any_of(groups, &GroupProgress::in_untimed_wait); }
};

}  // namespace hvd::protocol
