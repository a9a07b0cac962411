#include "launcher/supervisor/phases/connecting_phase.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"

namespace hvdrun {

ConnectingPhase::ConnectingPhase(JobContext& job) : job_(job), logins_(job.hosts.size()) {
  for (int host = 0; host < job.hosts.size(); ++host) due_.emplace(Seconds{}, host);
}

Transition ConnectingPhase::advance() {
  if (is_over()) return conclude();
  while (!running_.empty() && running_.begin()->first + kSlowAttempt <= job_.now) running_.erase(running_.begin());
  while (!due_.empty() && due_.begin()->first <= job_.now && running_.size() < job_.plan.max_logins) {
    const int host = due_.begin()->second;
    due_.erase(due_.begin());
    Login& login = logins_[host];
    login.state = State::trying;
    login.began = job_.now;
    ++login.attempts;
    running_.emplace(job_.now, host);
    job_.connect(host);
  }
  if (job_.now >= next_notice_) log_awaited_hosts();
  return std::nullopt;
}

Seconds ConnectingPhase::next_deadline() const {
  const Seconds next = std::min({job_.start_deadline, next_notice_, first_failure_ + kAfterFailure});
  if (due_.empty()) return next;
  const bool has_room = running_.size() < job_.plan.max_logins;
  return std::min(next, has_room ? due_.begin()->first : running_.begin()->first + kSlowAttempt);
}

void ConnectingPhase::answered(int host, const wire::HostReport& report) {
  if (report.host_error != wire::HostError::none) return attempt_failed(host, {report.host_error_text});
  Login& login = logins_[host];
  if (login.state != State::trying) return;
  running_.erase({login.began, host});
  login.state = State::answered;
  --unfinished_;
  if (!login.last_failure) --without_result_;
}

void ConnectingPhase::host_failed(int host, const LinkFailure& failure) {
  job_.log(action::Severity::detail, fmt::format("{}: {}", job_.hosts.label(host), failure.cause));
  job_.hosts.reports[host].reset();
  attempt_failed(host, failure);
}

void ConnectingPhase::attempt_failed(int host, const LinkFailure& failure) {
  Login& login = logins_[host];
  if (login.state == State::failed) return;
  if (login.state == State::answered) {
    ++unfinished_;
  } else if (!login.last_failure) {
    --without_result_;
  }
  running_.erase({login.began, host});
  login.state = failure.is_transient ? State::waiting : State::failed;
  login.last_failure = failure;
  if (failure.is_transient) {
    const double back_off = std::min(0.1 * std::pow(2.0, login.attempts - 1), 1.0);
    due_.emplace(job_.now + Seconds(back_off * std::uniform_real_distribution(0.5, 1.5)(jitter_)), host);
    return;
  }
  --unfinished_;
  // --check-hosts waits for every host.
  if (!job_.plan.check_only) first_failure_ = std::min(first_failure_, job_.now);
}

bool ConnectingPhase::is_over() const {
  if (unfinished_ == 0 || timed_out()) return true;
  return first_failure_ != kNever && (without_result_ == 0 || job_.now >= first_failure_ + kAfterFailure);
}

std::optional<LinkFailure> ConnectingPhase::failure_of(int host) const {
  const Login& login = logins_[host];
  if (login.state == State::answered) return std::nullopt;
  if (login.last_failure) return login.last_failure;
  if (login.attempts == 0) return LinkFailure{"not tried, because other hosts took up the time"};
  return LinkFailure{login.awaited.empty() ? "no answer" : login.awaited};
}

void ConnectingPhase::log_awaited_hosts() {
  next_notice_ = job_.now + std::min(job_.now, Seconds(30));
  std::vector<int> awaited;
  for (int host = 0; host < job_.hosts.size(); ++host) {
    if (logins_[host].state == State::waiting || logins_[host].state == State::trying) awaited.push_back(host);
  }
  if (awaited.empty()) return;
  const std::string why = failure_of(awaited.front()).value_or(LinkFailure{}).cause;
  job_.log(action::Severity::notice,
           fmt::format("still waiting for {} after {:.0f} of {:.0f} s ({}{})", job_.hosts.labels(awaited),
                       job_.now.count(), job_.start_deadline.count(),
                       awaited.size() > 1 ? job_.hosts.label(awaited.front()) + ": " : "", why));
}

Transition ConnectingPhase::conclude() {
  const JobPlan& plan = job_.plan;
  ToProbing next{start_outcome(
      job_, [this](int host) { return failure_of(host); }, timed_out())};
  for (const int host : plan.placement.all_hosts()) {
    if (!job_.hosts.reports[host]) job_.disconnect(host);
    next.problems.push_back(failure_of(host).value_or(LinkFailure{}).cause);
  }
  const JobOutcome& outcome = next.login_outcome;
  if (outcome.status == exit_status::kSuccess || plan.check_only) return next;
  return ToEnding{wire::Ending::finished, nothing_started(outcome)};
}

}  // namespace hvdrun
