// Elastic training on plain bytes, step by step, for a program that keeps its state and its loop itself. elastic::State
// and elastic::run are built on it, and are easier to use from C++.
//
//   commits.begin(session, state);
//   for (bool must_rejoin = false; true; must_rejoin = true) {
//     try {
//       if (must_rejoin) commits.rejoin();
//       commits.resume(load);
//       if (!train_until_done_or_change()) continue;  // It calls commit(), and stops when that returns true.
//       commits.finish();
//       break;
//     } catch (const hvd::PeerLostError&) {
//       if (!commits.can_recover()) throw;
//     }
//   }
#pragma once

#include <hvd/session.hpp>

#include <algorithm>
#include <optional>

namespace hvd::elastic {

/// Whether commits go to --checkpoint-dir. A state may then come from a file that anybody has written.
HVD_API bool has_checkpoints(Session& session);

/// A rank's last commit, and its part in the job's changes of ranks. One thread at a time may use it.
class HVD_API Commits {
 public:
  /// The program's state: bytes, or a function that writes that many straight into the commit.
  struct Snapshot {
    Snapshot(std::size_t bytes, std::function<void(std::span<std::byte>)> writer)
        : size(bytes), write(std::move(writer)) {}
    template <class Byte, std::size_t Extent>
    requires std::is_same_v<const Byte, const std::byte> Snapshot(std::span<Byte, Extent> bytes)
        : Snapshot(bytes.size(), [bytes](std::span<std::byte> to) { std::ranges::copy(bytes, to.begin()); }) {}

    std::size_t size;
    std::function<void(std::span<std::byte>)> write;
  };
  /// Takes a state over. The bytes last only for the call. If it throws, the last commit stays as it was.
  using Load = std::function<void(std::span<const std::byte>)>;

  Commits();
  /// Calls end().
  ~Commits();
  Commits(const Commits&) = delete;
  Commits& operator=(const Commits&) = delete;

  /// Begins a run, with `initial` as the first commit, unless an earlier process of this rank has left one. A session
  /// can have several runs, one after the other, all with one Commits. Once it is gone, only end() and the destructor
  /// may follow.
  void begin(Session& session, const Snapshot& initial);
  /// On every rank, after begin() or rejoin(): loads the job's newest commit, which at the start is rank 0's. Returns
  /// whether the ranks have changed since the last call, or since the job began.
  bool resume(const Load& load);

  /// Within a run, on every rank. When it returns, the commit cannot be lost while one rank's host lives. If it returns
  /// true, the ranks are to change now: call rejoin(). Outside a run it only saves.
  [[nodiscard]] bool commit(const Snapshot& state);
  /// Within a run, on every rank: whether the next commit() would return true.
  bool is_change_due();
  /// Loads this rank's last commit. Throws UsageError if there is none.
  void restore(const Load& load);
  /// Within a run, on every rank: loads rank 0's `state`, and commits that. Returns as commit() does.
  [[nodiscard]] bool sync(const Snapshot& state, const Load& load);

  /// Whether rejoin() can follow a PeerLostError.
  bool can_recover() const;
  /// Leaves the present ranks, and waits for the next. No other thread may use the session meanwhile. After a
  /// PeerLostError, it can be called again.
  void rejoin();

  // For a state that differs between the ranks, in place of begin() and resume(). Each rank then commits a part of its
  // own, beside one that must be the same on all. Every rank makes these calls. At a change, all are started anew.

  static constexpr int kSharedPart = -1;
  struct Found {
    int ranks = 0;           ///< That made the commit. 0 if it has only a shared part.
    std::vector<int> parts;  ///< The ranks whose parts can be had: all, unless several hosts were lost at once.
  };
  /// Begins a run, and finds the job's newest commit.
  std::optional<Found> begin_with_parts(Session& session);
  /// Loads a part of that commit. Each rank can name another.
  void read_part(int part, const Load& load);
  /// Once the program has taken the commit over, or has found none: saves its state as it is now.
  void adopt(const Snapshot& shared, const Snapshot& own);
  /// As commit(). The rank's own part is written last, and is copied to a second host. If a writer throws on every
  /// rank, the last commit stays, and the run goes on.
  [[nodiscard]] bool commit(const Snapshot& shared, const Snapshot& own);

  /// Waits until every rank has finished, and ends the run. After a PeerLostError, the run goes on.
  void finish();
  /// Ends the run, if there is one, without waiting.
  void end() noexcept;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hvd::elastic
