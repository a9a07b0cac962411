#pragma once

#include <cstdint>
#include <hvd/call.hpp>
#include <memory>
#include <span>
#include <vector>

#include "common/handles.hpp"
#include "worker_runtime/backends/attachments.hpp"
#include "worker_runtime/backends/interruption.hpp"
#include "worker_runtime/backends/key_value_store.hpp"
#include "worker_runtime/kernels/dtypes.hpp"

namespace hvd::detail {

/// Bytes, by rank.
using Sizes = std::span<const std::size_t>;

/// Sum, min, max or product.
struct Reduction {
  DType type;
  Op op;
};

/// Moves bytes within one group of ranks. One thread at a time calls it, and all ranks make the same calls in the same
/// order. Buffers can have any size, 0 included. Failures are hvd::Errors, after which it cannot be used.
class Collectives : common::NonMovable {
 public:
  virtual ~Collectives() = default;

  /// Bitwise AND, in place. Peers may come to this call at any time, so it has no time limit, uses next to no CPU, and
  /// can be interrupted. The other calls follow it, so in them the peers are known to be on their way.
  virtual void bitwise_and(std::span<std::uint64_t> words) = 0;

  /// The same, but all ranks must call this form.
  virtual void bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) = 0;

  void barrier() {
    std::uint64_t nothing = 0;
    bitwise_and({&nothing, 1});
  }

  /// In place, with the same bits on every rank.
  virtual void allreduce(Bytes data, Reduction reduction) = 0;
  virtual void broadcast(Bytes data, int root) = 0;
  /// `data` is every rank's block, one after the other; each rank has filled in its own.
  virtual void allgather(Bytes data, Sizes blocks) = 0;
  virtual void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) = 0;
};

/// A library that reaches other hosts.
class Backend : public Collectives {
 public:
  using Words = std::vector<std::uint64_t>;

  /// In place of a rank. kAnyRank can be a source, too.
  static constexpr int kNoRank = -2;
  /// Messages match by their two ranks and their channel, in order. The lower channels are the backend's own.
  static constexpr int kFirstFreeChannel = 8;
  /// Two of the lower ones that no backend uses.
  static constexpr int kCoordinatorChannel = 6;
  static constexpr int kMembersChannel = 7;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Every rank calls it, with the ascending ranks of its own new group, or with none to get nothing.
  /// The interruption must outlive the result.
  virtual std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) = 0;

  /// Moves on what earlier calls have left queued. MPI returns from a send whose bytes it still holds, and sends them
  /// only during a later call: whoever waits for a peer by other means must call this, or that peer may never come.
  virtual void make_progress() {}

  /// By dissemination: in step k each rank passes what it knows to the rank 2^k after it.
  void bitwise_and(std::span<std::uint64_t> words) final;
  void bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) final;

  // The rest is safe from any thread, and beside a collective.

  /// As subgroup(), but only these ranks call it, one call at a time, and they are known to be on their way. They give
  /// it one `id`, which no other group of theirs has had.
  virtual std::unique_ptr<Backend> subgroup_of_callers(const std::vector<int>& ranks, int id,
                                                       Interruption& interruption) = 0;

  /// Sends `words` to one rank, and replaces them with as many from another, which it returns. Either can be kNoRank.
  /// It waits as bitwise_and() does. `cancellation` is null, or ends this wait alone; what was to be sent may then
  /// still arrive, and what was to be received may be lost.
  int exchange(Words& words, int to, int from, int channel, Interruption* cancellation);
  /// Likewise, but what comes can be fewer words than `incoming` has. After an exception, both may have been moved
  /// from.
  virtual int exchange(Words& outgoing, Words& incoming, int to, int from, int channel, Interruption* cancellation) = 0;
  /// The peer is known to be on its way to the other of these two, with as many bytes.
  virtual void send(ConstBytes data, int to, int channel) = 0;
  virtual void receive(Bytes data, int from, int channel) = 0;

  /// Whether the connection to this peer is known to have ended.
  virtual bool has_lost(int /*peer*/) { return false; }
  /// After the interruption has been raised: ends the connections, if the peers can see that.
  virtual void disconnect() {}

 protected:
  Backend(int rank, int size) : rank_(rank), size_(size) {}

 private:
  int rank_;
  int size_;
  Words passed_;  ///< These three belong to the thread that calls the collectives.
  Words received_;
  Words held_;
};

/// The process-wide state of a backend that has any, as MPI does. Such a backend cannot start again in a process. The
/// library lives until this and every backend are gone. It is then ended, if the session has started it.
class BackendLibrary : common::NonMovable {
 public:
  virtual ~BackendLibrary() = default;

  virtual bool allows_background_thread() const = 0;
  /// From now on no destructor makes a call that could wait for the other ranks.
  virtual void abandon() = 0;
  /// It is then ended only when the process exits, so that a later session can use it.
  virtual void keep_until_exit() = 0;
  virtual bool is_thread_safe() const = 0;
  /// For a program that ends the library while its session lives. `leave` must destroy the backends and this.
  virtual void before_finalize(std::function<void()> leave) = 0;
};

struct BackendSettings {
  int rank = 0;  ///< The first five count only for a backend that does not find its peers by itself.
  int size = 1;
  KeyValueStore* store = nullptr;  ///< It must outlive the backend and its subgroups.
  std::string address;
  std::string interface;       ///< If set, it is used in place of the address.
  double timeout_seconds = 0;  ///< For connecting and for each wait within a transfer; 0 for none.
  bool threads_disabled = false;
  bool oversubscribed = false;
};

/// A backend for all ranks of a job.
struct BackendWorld {
  std::shared_ptr<BackendLibrary> library;
  std::unique_ptr<Backend> backend;
  std::vector<int> hosts;  ///< By rank, a number that the ranks of one host share. Empty if the backend does not know.
};

/// A group of one.
std::unique_ptr<Backend> make_solo_backend();

}  // namespace hvd::detail
