#pragma once

#include <set>
#include <vector>

#include "launcher/base/limits.hpp"

namespace hvdrun {

/// A question to several hosts, and the wait for their answers, which a silent host cannot prolong.
class HostQuery {
 public:
  /// Returns the id to ask with.
  std::uint32_t begin(const std::vector<int>& hosts, Seconds deadline) {
    awaited_ = {hosts.begin(), hosts.end()};
    deadline_ = deadline;
    return ++id_;
  }
  /// Whether this answer was awaited.
  bool accept(int host, std::uint32_t id) { return is_open() && id == id_ && awaited_.erase(host) > 0; }
  void excuse(int host) { awaited_.erase(host); }

  bool is_open() const { return deadline_ != kNever; }
  Seconds deadline() const { return deadline_; }
  /// True once, when all have answered or the time is up.
  bool conclude(Seconds now) {
    if (!is_open() || (!awaited_.empty() && now < deadline_)) return false;
    deadline_ = kNever;
    return true;
  }

 private:
  std::uint32_t id_ = 0;
  std::set<int> awaited_;
  Seconds deadline_ = kNever;
};

}  // namespace hvdrun
