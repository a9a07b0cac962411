// A group's sends and receives, which concern two ranks only, and so bypass the negotiation.
//
//   1. The sender sends a header with its tag, dtype and shape. All headers use one channel, which the receiver reads
//      while it has a recv pending. A header matches the oldest recv that fits its source and tag, or waits for one.
//   2. The receiver answers with its own header, and is committed from then on.
//   3. The sender confirms, and sends the values. It refuses if the headers differ, or if it has given up.
//
// The sends to one peer with one tag form a queue, and so do the matched receives from one. A thread works each queue
// off in order, and ends when it is empty. A blocking send uses the caller's thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/engine/message_transfer.hpp"

namespace hvd::detail {

class PointToPoint : common::NonMovable {
 public:
  /// Whether this rank of the group has left its session in an orderly way. Empty where that cannot be known.
  using HasLeft = std::function<bool(int rank)>;

  struct Listener {
    MessageTransfer::OnBegun begun;
    /// `left_rank` is set if the error is that this peer has left.
    std::function<void(const OperationPtr&, std::exception_ptr error, std::optional<int> left_rank)> done;
  };

  /// Without `may_use_threads`, every call must block, and does all its work on the caller's thread.
  PointToPoint(Backend& backend, Interruption& interruption, bool may_use_threads, HasLeft has_left, Listener listener);
  ~PointToPoint() { stop(); }

  void start(const OperationPtr& operation, bool blocking);
  /// Fails the operations that have not been matched, and all later ones, and waits for the rest.
  void stop();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Key = std::tuple<Kind, int, int>;  ///< With the peer and the tag.

  struct Message {
    OperationPtr operation;
    MessageHeader header{};  ///< The sender's, in a recv.
  };
  struct Queue {
    std::deque<Message> messages;
    Interruption cancellation;  ///< Only of sends.
    std::optional<int> left_rank;
  };

  void enqueue(Lock& lock, int peer, Message message, bool on_this_thread);
  void work_off(const Key& key, const std::shared_ptr<Queue>& queue, bool is_callers_thread);
  void read_headers();
  void run(Lock& lock, bool on_this_thread, const std::function<void()>& work);
  void fail_unmatched(Lock& lock, const std::function<bool(int source)>& applies, const std::exception_ptr& cause,
                      std::optional<int> left_rank = {});
  void finish(const OperationPtr& operation, const std::exception_ptr& cause, std::optional<int> left_rank = {}) const;
  void cancel_where_peers_have_left();
  std::optional<int> left_peer(int peer) const;

  Backend& backend_;
  bool may_use_threads_;
  HasLeft has_left_;
  Listener listener_;
  MessageTransfer transfer_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::map<Key, std::shared_ptr<Queue>> queues_;
  std::list<OperationPtr> unmatched_receives_;
  std::list<MessageHeader> unmatched_headers_;
  std::shared_ptr<Interruption> reader_cancellation_;  ///< Set while a thread reads headers.
  int busy_threads_ = 0;
  bool is_stopped_ = false;
  std::optional<PeriodicThread> leave_check_;
};

}  // namespace hvd::detail
