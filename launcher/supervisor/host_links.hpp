#pragma once

#include <map>
#include <vector>

#include "launcher/base/timeouts.hpp"
#include "launcher/wire/listening_clock.hpp"

namespace hvdrun {

enum class LinkState : std::uint8_t { closed, opening, open, leaving };

/// The state of the link to each host's agent, and when each last sent something.
class HostLinks {
 public:
  HostLinks(int hosts, const Timeouts& limits);

  LinkState operator[](int host) const { return links_[host].state; }
  void resize(int hosts) { links_.resize(hosts); }
  void set(int host, LinkState state);
  std::vector<int> with(LinkState state) const;
  int in_use() const { return in_use_; }
  int leaving() const { return leaving_; }

  /// Call it before any other function for the same event.
  void advance_to(Seconds now);
  void heard(int host) { links_[host].heard = clock_.elapsed(); }
  /// The open links that have been silent for this long.
  std::vector<int> silent_for(Seconds limit) const;

  /// Notes that the host's agent has been sent a launch. If it had an earlier one, what it says is about that one until
  /// confirm_launch().
  void launched(int host);
  void confirm_launch(int host) { links_[host].is_behind = false; }
  bool is_behind(int host) const { return links_[host].is_behind; }

  /// A failed agent has until then to stop its workers.
  void set_stop_deadline(int host, Seconds deadline) { stop_deadlines_[host] = deadline; }
  /// kNever if no failed agent is still stopping its workers.
  Seconds next_stop_deadline() const;

  void compare_clocks(int host, double agent_time);
  /// Converts a time on an agent's clock to the job's. It is late by the lowest latency seen on that link.
  Seconds job_time(int host, double agent_time) const;

 private:
  struct Link {
    LinkState state = LinkState::closed;
    Seconds heard{};
    Seconds offset = kNever;
    Seconds compared{};
    bool has_launched = false;
    bool is_behind = false;
  };

  std::vector<Link> links_;
  std::map<int, Seconds> stop_deadlines_;
  int in_use_ = 0;
  int leaving_ = 0;
  Seconds now_{};
  wire::ListeningClock clock_;
};

}  // namespace hvdrun
