#include "launcher/supervisor/startup/startup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace hvdrun {

Startup::Startup(const Placement& placement, Seconds timeout, bool hear_everyone, unsigned seed, std::size_t fan_out)
    : placement_(placement),
      timeout_(timeout),
      hear_everyone_(hear_everyone),
      fan_out_(fan_out),
      jitter_(seed),
      hosts_(placement.host_count()),
      unsettled_(placement.host_count()),
      unheard_(placement.host_count()) {
  for (int host = 0; host < placement.host_count(); ++host) due_.emplace(Seconds{}, host);
}

void Startup::advance(Seconds now, Actions& actions) {
  while (!fresh_attempts_.empty() && fresh_attempts_.begin()->first + kSlowAttempt <= now) {
    fresh_attempts_.erase(fresh_attempts_.begin());
  }
  while (!due_.empty() && due_.begin()->first <= now && fresh_attempts_.size() < fan_out_) {
    const int host = due_.extract(due_.begin()).value().second;
    Progress& progress = hosts_[host];
    progress.state = State::trying;
    progress.began = now;
    ++progress.attempts;
    fresh_attempts_.emplace(now, host);
    actions.emplace_back(action::Connect{host});
  }
  if (now >= next_notice_) say_who_is_awaited(now, actions);
}

Seconds Startup::next_deadline() const {
  Seconds next = std::min({timeout_, next_notice_, first_failure_ + kAfterFailure});
  if (due_.empty()) return next;
  const bool room = fresh_attempts_.size() < fan_out_;
  return std::min(next, room ? due_.begin()->first : fresh_attempts_.begin()->first + kSlowAttempt);
}

void Startup::awaiting(int host, std::string cause) { hosts_[host].awaited = std::move(cause); }

void Startup::answered(int host) {
  Progress& progress = hosts_[host];
  if (progress.state != State::trying) return;
  fresh_attempts_.erase({progress.began, host});
  progress.state = State::answered;
  --unsettled_;
  if (!progress.last_failure) --unheard_;
}

void Startup::failed(int host, LinkFailure failure, Seconds now) {
  Progress& progress = hosts_[host];
  if (progress.state == State::failed) return;
  if (progress.state == State::answered) {
    ++unsettled_;
  } else if (!progress.last_failure) {
    --unheard_;
  }
  fresh_attempts_.erase({progress.began, host});
  progress.state = failure.may_pass ? State::waiting : State::failed;
  if (failure.may_pass) {
    const double back_off = std::min(0.1 * std::pow(2.0, progress.attempts - 1), 1.0);
    due_.emplace(now + Seconds(back_off * std::uniform_real_distribution(0.5, 1.5)(jitter_)), host);
  } else {
    --unsettled_;
    if (!hear_everyone_) first_failure_ = std::min(first_failure_, now);
  }
  progress.last_failure = std::move(failure);
}

bool Startup::is_over(Seconds now) const {
  if (unsettled_ == 0 || timed_out(now)) return true;
  return first_failure_ != kNever && (unheard_ == 0 || now >= first_failure_ + kAfterFailure);
}

std::optional<LinkFailure> Startup::failure_of(int host) const {
  const Progress& progress = hosts_[host];
  if (progress.state == State::answered) return std::nullopt;
  if (progress.last_failure) return progress.last_failure;
  if (progress.attempts == 0) return LinkFailure{"not tried, because other hosts took up the time"};
  return LinkFailure{progress.awaited.empty() ? "no answer" : progress.awaited};
}

void Startup::say_who_is_awaited(Seconds now, Actions& actions) {
  next_notice_ = now + std::min(now, Seconds(30));
  std::vector<int> awaited;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    if (hosts_[host].state == State::waiting || hosts_[host].state == State::trying) awaited.push_back(host);
  }
  if (awaited.empty()) return;
  const std::string why = failure_of(awaited.front()).value_or(LinkFailure{}).cause;
  actions.emplace_back(action::Say{
      action::Severity::notice,
      fmt::format("still waiting for {} after {:.0f} of {} s ({}{})", placement_.labels(awaited), now.count(),
                  timeout_.count(), awaited.size() > 1 ? placement_.label(awaited.front()) + ": " : "", why)});
}

}  // namespace hvdrun
