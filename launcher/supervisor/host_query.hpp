#pragma once

#include <set>
#include <vector>

#include "launcher/base/timeouts.hpp"

namespace hvdrun {

/// A question to several hosts, and the wait for their answers, which a silent host cannot prolong.
class HostQuery {
 public:
  void begin(const std::vector<int>& hosts, Seconds deadline) {
    awaited_ = {hosts.begin(), hosts.end()};
    deadline_ = deadline;
    ++id_;
  }
  void close() { deadline_ = kNever; }

  /// The id to ask with.
  std::uint32_t id() const { return id_; }
  bool awaits(int host, std::uint32_t id) const { return is_open() && id == id_ && awaited_.contains(host); }
  /// For a host that has answered, or is lost.
  void remove(int host) { awaited_.erase(host); }

  bool is_open() const { return deadline_ != kNever; }
  Seconds deadline() const { return deadline_; }
  /// It is open, and all have answered or the time is up.
  bool is_complete(Seconds now) const { return is_open() && (awaited_.empty() || now >= deadline_); }

 private:
  std::uint32_t id_ = 0;
  std::set<int> awaited_;
  Seconds deadline_ = kNever;
};

}  // namespace hvdrun
