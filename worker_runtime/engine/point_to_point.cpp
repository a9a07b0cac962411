#include "worker_runtime/engine/point_to_point.hpp"

#include <algorithm>
#include <hvd/error.hpp>
#include <set>

namespace hvd::detail {
namespace {

constexpr std::chrono::milliseconds kLeaveCheckInterval(100);
constexpr const char* kEnded = "the session has ended";

bool fits(const Operation& receive, const MessageHeader& header) {
  const Signature& wanted = receive.signature;
  return wanted.tag == header.tag && (wanted.root == kAnyRank || wanted.root == header.source);
}

/// An error of the same kind, which names the operation.
std::exception_ptr in_context(const Operation& operation, const std::exception_ptr& cause) try {
  std::rethrow_exception(cause);
} catch (const PeerLostError& error) {
  return std::make_exception_ptr(PeerLostError(describe(operation) + ": " + error.what()));
} catch (const UsageError& error) {
  return std::make_exception_ptr(UsageError(describe(operation) + ": " + error.what()));
} catch (const std::exception& error) {
  return std::make_exception_ptr(Error(describe(operation) + ": " + error.what()));
}

}  // namespace

PointToPoint::PointToPoint(Backend& backend, Interruption& interruption, bool may_use_threads, HasLeft has_left,
                           Listener listener)
    : backend_(backend),
      may_use_threads_(may_use_threads),
      has_left_(std::move(has_left)),
      listener_(std::move(listener)),
      transfer_(backend, interruption, listener_.begun) {}

void PointToPoint::start(const OperationPtr& operation, bool blocking) {
  Lock lock(mutex_);
  if (is_stopped_) {
    lock.unlock();
    return finish(operation, std::make_exception_ptr(UsageError(kEnded)));
  }
  if (has_left_ && !leave_check_)
    leave_check_.emplace("hvd-peer-check", kLeaveCheckInterval, [this] { cancel_where_peers_have_left(); });
  if (operation->signature.kind == Kind::send) return enqueue(lock, operation->signature.root, {operation}, blocking);

  const auto found = std::find_if(unmatched_headers_.begin(), unmatched_headers_.end(),
                                  [&](const MessageHeader& header) { return fits(*operation, header); });
  if (found != unmatched_headers_.end()) {
    const MessageHeader header = *found;
    unmatched_headers_.erase(found);
    return enqueue(lock, header.source, {operation, header}, blocking);
  }
  unmatched_receives_.push_back(operation);
  if (reader_cancellation_) return;
  reader_cancellation_ = std::make_shared<Interruption>();
  // Gloo cannot take a posted receive back, so the reader must be able to outlast this call.
  run(lock, !may_use_threads_, [this] { read_headers(); });
}

void PointToPoint::read_headers() {
  Lock lock(mutex_);
  while (!unmatched_receives_.empty()) {
    const std::shared_ptr<Interruption> cancellation = reader_cancellation_;
    lock.unlock();
    std::optional<MessageHeader> header;
    std::exception_ptr failure;
    try {
      header = transfer_.receive_header(*cancellation);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!header) {
      const auto all = [](int /*source*/) { return true; };
      fail_unmatched(lock, all, failure);
      continue;
    }
    const auto found = std::find_if(unmatched_receives_.begin(), unmatched_receives_.end(),
                                    [&](const OperationPtr& receive) { return fits(*receive, *header); });
    if (found == unmatched_receives_.end()) {
      unmatched_headers_.push_back(*header);
      continue;
    }
    Message message{*found, *header};
    unmatched_receives_.erase(found);
    enqueue(lock, header->source, std::move(message), !may_use_threads_);
  }
  reader_cancellation_.reset();
}

void PointToPoint::enqueue(Lock& lock, int peer, Message message, bool on_this_thread) {
  const Key key(message.operation->signature.kind, peer, message.operation->signature.tag);
  std::shared_ptr<Queue>& entry = queues_[key];
  const bool is_new = entry == nullptr;
  if (is_new) entry = std::make_shared<Queue>();
  entry->messages.push_back(std::move(message));
  if (is_new)
    run(lock, on_this_thread, [this, key, queue = entry, on_this_thread] { work_off(key, queue, on_this_thread); });
}

/// A caller does only its own operation, which is the first.
void PointToPoint::work_off(const Key& key, const std::shared_ptr<Queue>& queue, bool is_callers_thread) {
  for (bool has_more = true; has_more;) {
    Lock lock(mutex_);
    const Message message = queue->messages.front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      if (std::get<Kind>(key) == Kind::send) {
        transfer_.send(*message.operation, queue->cancellation);
      } else {
        transfer_.receive(*message.operation, message.header);
      }
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    queue->messages.pop_front();
    has_more = !queue->messages.empty();
    if (!has_more) queues_.erase(key);
    const std::optional<int> left_rank = failure ? queue->left_rank : std::nullopt;
    lock.unlock();
    finish(message.operation, failure, left_rank);
    if (has_more && is_callers_thread && may_use_threads_) {
      lock.lock();
      return run(lock, false, [this, key, queue] { work_off(key, queue, false); });
    }
  }
}

/// `work` runs without the lock. Where no thread can be had, it runs on this one.
void PointToPoint::run(Lock& lock, bool on_this_thread, const std::function<void()>& work) {
  ++busy_threads_;
  const auto counted = [this, work] {
    work();
    const Lock again(mutex_);
    --busy_threads_;
    idle_.notify_all();
  };
  try {
    if (!on_this_thread) return start_runtime_thread("hvd-send-recv", counted).detach();
  } catch (const std::system_error&) {
    // The call then blocks.
  }
  lock.unlock();
  counted();
  lock.lock();
}

void PointToPoint::fail_unmatched(Lock& lock, const std::function<bool(int)>& applies, const std::exception_ptr& cause,
                                  std::optional<int> left_rank) {
  std::vector<OperationPtr> failed;
  unmatched_receives_.remove_if([&](const OperationPtr& receive) {
    const bool fails = applies(receive->signature.root);
    if (fails) failed.push_back(receive);
    return fails;
  });
  lock.unlock();
  for (const OperationPtr& receive : failed) finish(receive, cause, left_rank);
  lock.lock();
}

void PointToPoint::finish(const OperationPtr& operation, const std::exception_ptr& cause,
                          std::optional<int> left_rank) const {
  listener_.done(operation, cause ? in_context(*operation, cause) : nullptr, left_rank);
}

/// The peer, if it has left. For any rank, the last one, if all others have.
std::optional<int> PointToPoint::left_peer(int peer) const {
  if (peer != kAnyRank) return has_left_(peer) ? std::optional(peer) : std::nullopt;
  std::optional<int> last;
  for (int rank = 0; rank < backend_.size(); ++rank) {
    if (rank == backend_.rank()) continue;
    if (!has_left_(rank)) return std::nullopt;
    last = rank;
  }
  return last;
}

/// A rank says that it has left only when its own messages are through, so none of these can still be matched.
void PointToPoint::cancel_where_peers_have_left() {
  std::set<int> peers;
  Lock lock(mutex_);
  for (const auto& entry : queues_) peers.insert(std::get<1>(entry.first));
  for (const OperationPtr& receive : unmatched_receives_) peers.insert(receive->signature.root);
  for (const int peer : peers) {
    lock.unlock();
    const std::optional<int> left = left_peer(peer);
    lock.lock();
    if (!left) continue;
    const std::string reason = peer == kAnyRank ? "all other ranks left without taking part" : kPeerHasLeft;
    for (const auto& [key, queue] : queues_) {
      if (std::get<1>(key) != peer) continue;
      queue->left_rank = left;
      queue->cancellation.raise(reason);
    }
    const auto is_peer = [peer](int source) { return source == peer; };
    fail_unmatched(lock, is_peer, std::make_exception_ptr(PeerLostError(reason)), left);
    if (!may_use_threads_ && reader_cancellation_ && unmatched_receives_.empty()) reader_cancellation_->raise(reason);
  }
}

void PointToPoint::stop() {
  Lock lock(mutex_);
  is_stopped_ = true;
  for (const auto& entry : queues_) entry.second->cancellation.raise(kEnded, Interruption::Cause::ended);
  if (reader_cancellation_) reader_cancellation_->raise(kEnded, Interruption::Cause::ended);
  idle_.wait(lock, [this] { return busy_threads_ == 0; });
  lock.unlock();
  leave_check_.reset();
}

}  // namespace hvd::detail
