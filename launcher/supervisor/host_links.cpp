#include "launcher/supervisor/host_links.hpp"

namespace hvdrun {

HostLinks::HostLinks(int hosts, const Timeouts& limits) : links_(hosts), clock_(limits.keepalive()) {}

void HostLinks::set(int host, LinkState state) {
  Link& link = links_[host];
  in_use_ += (state != LinkState::closed ? 1 : 0) - (link.state != LinkState::closed ? 1 : 0);
  leaving_ += (state == LinkState::leaving ? 1 : 0) - (link.state == LinkState::leaving ? 1 : 0);
  link = {.state = state, .heard = clock_.elapsed()};
  stop_deadlines_.erase(host);
}

void HostLinks::launched(int host) {
  Link& link = links_[host];
  link.is_behind = link.has_launched;
  link.has_launched = true;
}

Seconds HostLinks::next_stop_deadline() const {
  Seconds next = kNever;
  for (const auto& [host, deadline] : stop_deadlines_) {
    if (deadline > now_) next = std::min(next, deadline);
  }
  return next;
}

std::vector<int> HostLinks::with(LinkState state) const {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(links_); ++host) {
    if (links_[host].state == state) hosts.push_back(host);
  }
  return hosts;
}

void HostLinks::advance_to(Seconds now) {
  now_ = now;
  clock_.advance_to(now);
}

std::vector<int> HostLinks::silent_for(Seconds limit) const {
  std::vector<int> hosts = with(LinkState::open);
  std::erase_if(hosts, [&](int host) { return clock_.elapsed() - links_[host].heard < limit; });
  return hosts;
}

void HostLinks::compare_clocks(int host, double agent_time) {
  // The best offset so far grows by more than two quartz clocks drift apart, so that newer samples can replace it.
  constexpr double kDrift = 2e-4;
  Link& link = links_[host];
  link.offset = std::min(now_ - Seconds(agent_time), link.offset + kDrift * (now_ - link.compared));
  link.compared = now_;
}

Seconds HostLinks::job_time(int host, double agent_time) const {
  return std::min(now_, links_[host].offset + Seconds(agent_time));
}

}  // namespace hvdrun
