// A group's sends and receives, which concern two ranks only, and so bypass the negotiation.
//
// The sender sends a header with its tensor's dtype and shape, and the receiver answers with its own. Both compare
// them, so both fail if they differ. The sender then confirms, and sends the values. Until that confirmation either
// side can give up; like the start of a round, those waits have no time limit, and can be interrupted.
//
// The operations with one direction, peer and tag form a queue, which one thread works off in order: the caller's, for
// a blocking call, or else one that lives until the queue is empty.
#pragma once

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/engine/operation.hpp"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>

namespace hvd::detail {

class PointToPoint : common::NonMovable {
 public:
  /// Whether this rank of the group has left its session in an orderly way. Empty where that cannot be known.
  using HasLeft = std::function<bool(int rank)>;

  struct Listener {
    /// Only afterwards is the operation's memory touched.
    std::function<void(Operation&)> begun;
    /// `left_rank` is set if the error is that this peer has left.
    std::function<void(const OperationPtr&, std::exception_ptr error, std::optional<int> left_rank)> done;
  };

  PointToPoint(Backend& backend, HasLeft has_left, Listener listener)
      : backend_(backend), has_left_(std::move(has_left)), listener_(std::move(listener)) {}
  ~PointToPoint() { stop(); }

  /// With `on_this_thread`, it returns when the operation is done, unless earlier ones are in its queue.
  void start(const OperationPtr& operation, bool on_this_thread);
  /// Fails the operations that have not been matched, and all later ones, and waits for the rest.
  void stop();

 private:
  using Key = std::tuple<Kind, int, int>;

  struct Queue {
    std::deque<OperationPtr> operations;
    Interruption cancellation;
    bool has_waited_long = false;  ///< Its first operation was already there at the last check.
    std::optional<int> left_rank;
  };

  /// Carries out the queue's first operation. Returns whether there are more.
  bool run_first(const Key& key, Queue& queue);
  void run_on_new_thread(const Key& key, const std::shared_ptr<Queue>& queue);
  void send(Operation& operation, Interruption& cancellation);
  void receive(Operation& operation, Interruption& cancellation);
  void cancel_where_peers_have_left();
  std::optional<int> left_peer(int peer) const;

  Backend& backend_;
  HasLeft has_left_;
  Listener listener_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, std::shared_ptr<Queue>> queues_;
  int busy_threads_ = 0;
  bool is_stopped_ = false;
  std::optional<PeriodicThread> leave_check_;
};

}  // namespace hvd::detail
