#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <string>

#include "common/handles.hpp"

namespace hvd::detail {

/// Longer than any job, and short enough for a clock's arithmetic.
inline constexpr std::chrono::milliseconds kNoTimeout = std::chrono::hours(24 * 365);

/// Rounded up, and from 0 to kNoTimeout. A NaN counts as 0.
std::chrono::milliseconds to_timeout(double seconds);

/// Ends a group's waits for its peers, from another thread and for good.
class Interruption : common::NonMovable {
 public:
  /// While it lives, raising calls `wake`, for a wait that cannot poll. If that has happened already, it is called at
  /// once.
  class Waker : common::NonMovable {
   public:
    Waker(Interruption& interruption, std::function<void()> wake);
    ~Waker();

   private:
    Interruption& interruption_;
    std::list<std::function<void()>>::iterator entry_;
  };

  /// check() throws a PeerLostError, a UsageError or an Error for these.
  enum class Cause : std::uint8_t { peer_lost, ended, aborted };

  /// The first reason stands.
  void raise(const std::string& reason, Cause cause = Cause::peer_lost);
  bool raised() const { return raised_; }
  /// Whether it was raised by this rank's own choice.
  bool is_own() const { return raised_ && cause_ != Cause::peer_lost; }
  /// Throws once raised.
  void check() const;
  /// Says that raise() will follow shortly.
  void set_due() { is_due_ = true; }
  /// As check(), but first waits for a raise() that is due.
  void check_when_due();
  void wait_for(std::chrono::milliseconds limit);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> raised_ = false;
  std::atomic<bool> is_due_ = false;
  std::string reason_;
  Cause cause_ = Cause::peer_lost;
  std::list<std::function<void()>> wakers_;
};

}  // namespace hvd::detail
