#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>

namespace hvd::detail {

/// Reports each rank that has gone twice: at once, and after a grace period of a second, when waits for it are to end.
/// A rank may leave while its peers still finish its last operation, and a rank that fails should be on record before
/// they fail too.
class DepartureQueue {
 public:
  using Listener = std::function<void(int rank, bool grace_expired)>;

  explicit DepartureQueue(Listener listener) : listener_(std::move(listener)) {}

  void add(int rank) {
    listener_(rank, false);
    departures_.emplace_back(Clock::now() + std::chrono::seconds(1), rank);
  }

  /// Returns the time until the next is due.
  std::optional<std::chrono::milliseconds> report_due() {
    for (; !departures_.empty(); departures_.pop_front()) {
      const auto [due, rank] = departures_.front();
      if (due > Clock::now()) return std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now());
      listener_(rank, true);
    }
    return std::nullopt;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Listener listener_;
  std::deque<std::pair<Clock::time_point, int>> departures_;
};

}  // namespace hvd::detail
