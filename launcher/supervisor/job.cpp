#include "launcher/supervisor/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

using action::Weight;

/// These come by the thousand, and change nothing about who could run where.
bool is_routine(const Event& event) {
  const auto* received = std::get_if<event::Received>(&event);
  if (received == nullptr) return std::holds_alternative<event::Heard>(event);
  return std::holds_alternative<wire::AgentPulse>(received->message) ||
         std::holds_alternative<wire::RankStarted>(received->message) ||
         std::holds_alternative<protocol::StoreEntry>(received->message) ||
         std::holds_alternative<protocol::StoreQuery>(received->message);
}

}  // namespace

Job::Job(const JobPlan& plan)
    : plan_(plan),
      phase_(plan.recovery.is_elastic ? Phase::regrouping : Phase::connecting),
      hosts_(plan.recovery.is_elastic ? plan.listed : plan.placement.hosts()),
      links_(hosts_.size(), plan.limits),
      next_pulse_(plan.limits.pulse()),
      job_deadline_(plan.limits.job),
      startup_(plan.placement, plan.start_timeout, plan.check_only, plan.seed, plan.max_logins),
      policy_(plan.recovery) {
  if (plan.recovery.is_elastic) recruiter_.emplace(plan, hosts_, links_);
  if (plan.recovery.has_discovery) recruiter_.value().list(plan.listed, actions_);
}

Actions Job::handle(const Event& event, Seconds now) {
  if (phase_ == Phase::done) return {};
  now_ = now;
  links_.advance_to(now);
  if (generation_) generation_->set_time(now);
  std::visit([this](const auto& kind) { on(kind); }, event);
  advance(!is_routine(event));
  return std::exchange(actions_, {});
}

Seconds Job::next_deadline() const {
  if (phase_ == Phase::done) return kNever;
  const Seconds routine = std::min(next_pulse_, generation_ ? generation_->next_deadline() : kNever);
  if (phase_ == Phase::connecting) return std::min({routine, job_deadline_, startup_.next_deadline()});
  if (phase_ == Phase::probing) return std::min({routine, job_deadline_, survey_.value().next_deadline()});
  return std::min(routine,
                  phase_ == Phase::ending ? farewell_deadline() : std::min(job_deadline_, recovery_deadline()));
}

Seconds Job::farewell_deadline() const {
  const auto silent = std::count_if(silent_hosts_.begin(), silent_hosts_.end(),
                                    [this](int host) { return links_[host] == LinkState::open; });
  if (links_.leaving() == links_.in_use()) return last_heard_ + kClosingTime;
  return last_heard_ + (links_.leaving() + silent == links_.in_use() ? std::min(patience_, kFarewellSlack) : patience_);
}

void Job::advance(bool may_change_staffing) {
  // Before anything moves a deadline that has come.
  may_change_staffing |= now_ >= std::min(next_pulse_, recovery_deadline());
  if (now_ >= next_pulse_) pulse();
  if (phase_ < Phase::ending && now_ >= job_deadline_) {
    const std::string report =
        fmt::format("the job has reached its limit of {} s (--job-timeout)", plan_.limits.job.count());
    actions_.emplace_back(action::Record{"job_timeout", {{"culprits", std::vector<int>()}, {"message", report}}});
    if (phase_ == Phase::running) say(Weight::notice, report + "; stopping it");
    end(wire::Ending::stop, {exit_status::kLimit, report});
  }
  advance_start();
  relay_generation();
  const bool is_judging_failure =
      phase_ == Phase::running && (generation_.value().must_stop() || paths_ == Paths::in_check);
  if (is_judging_failure) respond_to_failure();
  if (phase_ == Phase::running && !is_judging_failure && !generation_.value().has_running_ranks())
    end(wire::Ending::finished, unrecovered_);
  is_staffing_due_ |= may_change_staffing || phase_ == Phase::regrouping;
  if (has_staffing_to_do() && now_ >= next_staffing_) review_staffing();
  if (phase_ == Phase::ending && (links_.in_use() == 0 || now_ >= farewell_deadline())) finish();
}

void Job::pulse() {
  const Limits& limits = plan_.limits;
  next_pulse_ = now_ + limits.pulse();
  for (const int host : links_.silent_for(limits.host)) {
    if (phase_ == Phase::ending) unconfirmed_hosts_.push_back(host);
    on(event::Closed{host, {fmt::format("it has not answered for {} s (--host-timeout)", limits.host.count()), true}});
  }
  send(links_.with(LinkState::open), wire::DriverPulse{suspending_});
  if (generation_) {
    const std::vector<int> silent = links_.silent_for(4 * limits.pulse());
    generation_->review(
        std::any_of(silent.begin(), silent.end(), [this](int host) { return staff_.position_of(host); }));
  }
}

void Job::on(const event::Received& received) {
  if (links_[received.host] != LinkState::open) return;
  links_.heard(received.host);
  silent_hosts_.erase(received.host);
  // An agent that cannot end its ranks still pulses.
  if (!std::holds_alternative<wire::AgentPulse>(received.message)) last_heard_ = now_;
  try {
    std::visit([&](const auto& message) { on(received.host, message); }, received.message);
  } catch (const protocol::ProtocolError& error) {
    on(event::Closed{received.host, {fmt::format("its agent broke the protocol: {}", error.what())}});
  }
}

void Job::on(const event::Heard& heard) {
  links_.heard(heard.host);
  last_heard_ = now_;
}

void Job::on(const event::Closed& closed) {
  const LinkState before = links_[closed.host];
  if (before == LinkState::closed) return;
  disconnect(closed.host);
  if (before == LinkState::leaving) return;
  if (phase_ != Phase::ending) return host_failed(closed.host, closed.failure);
  const std::optional<int> position = staff_.position_of(closed.host);
  if (position) generation_.value().host_lost(*position, closed.failure);
  if (position && verdict_.status == exit_status::kSuccess) {
    say(Weight::notice, fmt::format("lost {} after its ranks had finished, perhaps with the end of their output: {}",
                                    hosts_.label(closed.host), closed.failure.cause));
  }
}

void Job::on(const event::StopSignal& signal) {
  actions_.emplace_back(action::Record{"signal", {{"signal", signal_name(signal.number)}}});
  if (phase_ != Phase::ending) {
    const std::string name = signal_name(signal.number);
    if (generation_ && generation_->has_running_ranks()) {
      say(Weight::notice, fmt::format("got {}; the ranks have {} s to stop{}", name, plan_.setup.grace_seconds,
                                      signal.number == SIGINT ? ", or press Ctrl-C again" : ""));
    }
    end(signal.number == SIGINT ? wire::Ending::interrupt : wire::Ending::stop,
        {exit_status::for_signal(signal.number), fmt::format("the job was stopped by {}", name)});
  } else if (signal.number == SIGINT) {
    // Not on a second SIGTERM: tools such as timeout(1) send one to the process and one to its group.
    send(links_.with(LinkState::open), wire::End{wire::Ending::kill});
    patience_ = std::min(patience_, now_ - last_heard_ + kFarewellSlack / 2);
  }
}

void Job::on(const event::UserSignal& signal) {
  const std::string name = signal_name(signal.number);
  actions_.emplace_back(action::Record{"signal", {{"signal", name}}});
  if (!generation_) return say(Weight::notice, fmt::format("got {}, but no rank runs yet to pass it on to", name));
  send(links_.with(LinkState::open), wire::Forward{signal.number});
}

void Job::on(const event::Suspending& /*suspending*/) {
  actions_.emplace_back(action::Record{"suspend"});
  send(links_.with(LinkState::open), wire::DriverPulse{.suspending = true});
  suspending_ = true;
}

void Job::on(const event::Resumed& resumed) {
  actions_.emplace_back(action::Record{"resume", {{"seconds", resumed.absence.count()}}});
  suspending_ = false;
  send(links_.with(LinkState::open), wire::DriverPulse{});
  // The ranks ran on meanwhile.
  job_deadline_ -= resumed.absence;
}

void Job::on(const event::StatusAsked& /*asked*/) {
  status_asked_ = true;
  if (generation_) return generation_->ask_status();
  RankViews ranks;
  for (int rank = 0; rank < plan_.placement.rank_count(); ++rank) ranks.emplace_back(wire::RankView{rank});
  relay({action::ShowStatus{"starting", plan_.placement.hosts(), std::move(ranks)}});
}

void Job::on(const event::DriverFailed& failed) {
  if (phase_ != Phase::ending) return end(wire::Ending::stop, failed.verdict);
  if (verdict_.status == exit_status::kSuccess) verdict_ = failed.verdict;
}

void Job::on(int host, const wire::AgentPulse& pulse) {
  links_.compare_clocks(host, pulse.time);
  commits_ = std::max(commits_, pulse.commits);
  if (const auto position = current_position(host)) generation_.value().on(*position, pulse);
}

void Job::on(int host, const wire::Entered& entered) {
  if (hosts_.reports[host]) hosts_.reports[host].value().master_port = entered.master_port;
  if (entered.generation != generations_ - 1) return;
  hosts_behind_.erase(host);
  commits_at_launch_ = commits_;
}

void Job::on(int host, wire::RankEnded ended) {
  if (!staff_.has(ended.worker, host)) {
    // An agent that has failed still tells of the ranks that it ends.
    if (!staff_.position_of(host)) return;
    throw protocol::ProtocolError(fmt::format("worker {} is not one of this host's", ended.worker));
  }
  commits_ = std::max(commits_, ended.commits);
  staff_.ended(ended.worker);
  const std::optional<int> rank = staff_.rank_of(ended.worker);
  if (!rank) return static_cast<void>(actions_.emplace_back(exit_record(hosts_.entries[host].name, ended)));

  // The agent may not know the worker's new rank yet, and has then told the wrong generation that it has gone.
  ended.rank = *rank;
  const int position = staff_.position_of(host).value();
  if (hosts_behind_.contains(host)) {
    ended.peer_loss.reset();
    generation_.value().on(position, wire::Departure{*rank, 0, true});
  }
  generation_.value().on(position, ended, links_.job_time(host, ended.time));
  if (phase_ == Phase::regrouping && ended.failed() && !staff_.is_retiring(ended.worker)) {
    failed_between_generations(host, ended);
  }
}

std::optional<int> Job::current_position(int host) const {
  return hosts_behind_.contains(host) ? std::nullopt : staff_.position_of(host);
}

void Job::on(int host, const wire::SessionOpened& opened) {
  has_used_libhvd_ = true;
  if (const auto position = current_position(host)) generation_.value().on(*position, opened);
}

void Job::on(int host, const wire::AgentFailed& failed) {
  if (phase_ == Phase::ending) return;
  if (staff_.needed_hosts().contains(host))
    hosts_ending_[host] = now_ + Seconds(plan_.setup.grace_seconds) + kFarewellSlack;
  host_failed(host, {printable(failed.reason, 1000)});
}

void Job::on(int host, const wire::Farewell& /*farewell*/) {
  links_.set(host, LinkState::leaving);
  hosts_ending_.erase(host);
  if (phase_ != Phase::ending) host_failed(host, {"its agent left unasked"});
}

void Job::host_failed(int host, const LinkFailure& failure) {
  if (phase_ == Phase::connecting) {
    say(Weight::detail, fmt::format("{}: {}", hosts_.label(host), failure.cause));
    hosts_.reports[host].reset();
    return startup_.failed(host, failure, now_);
  }
  if (phase_ == Phase::probing) return end(wire::Ending::stop, host_lost(plan_.placement, host, failure));
  const std::optional<int> position = staff_.position_of(host);
  if (position) generation_.value().host_lost(*position, failure);
  if (!recruiter_) return;
  Actions actions;
  recruiter_->failed(host, failure, position && phase_ == Phase::running, now_, actions);
  relay(std::move(actions));
  staff_.host_lost(host);
}

void Job::end(wire::Ending how, Verdict verdict) {
  verdict_ = std::move(verdict);
  patience_ = kFarewellSlack + Seconds(generation_ ? plan_.setup.grace_seconds : 0);
  phase_ = Phase::ending;
  last_heard_ = now_;
  if (generation_) generation_->stop();
  relay_generation();
  for (const int host : links_.with(LinkState::opening)) disconnect(host);
  for (const int host : links_.silent_for(std::max(3 * plan_.limits.pulse(), Seconds(1)))) silent_hosts_.insert(host);
  send(links_.with(LinkState::open), wire::End{how});
}

void Job::finish() {
  for (const int host : links_.with(LinkState::open)) unconfirmed_hosts_.push_back(host);
  if (!unconfirmed_hosts_.empty()) {
    say(Weight::error, fmt::format("{} did not confirm that the job has ended there; processes may be left",
                                   hosts_.labels(unconfirmed_hosts_)));
  }
  for (const int host : unconfirmed_hosts_) {
    if (const auto position = staff_.position_of(host)) generation_.value().doubt(*position);
  }
  for (int host = 0; host < hosts_.size(); ++host) disconnect(host);
  if (generation_) verdict_ = generation_->conclude(std::move(verdict_));
  if (last_decision_.status) {
    verdict_ = {*last_decision_.status, fmt::format("{}\n{}", trim(verdict_.report), last_decision_.why)};
  } else if (!last_decision_.why.empty()) {
    say(Weight::error, last_decision_.why);
  }
  verdict_.report.erase(0, verdict_.report.find_first_not_of('\n'));
  relay_generation();
  phase_ = Phase::done;
  actions_.emplace_back(action::Finish{verdict_});
}

void Job::relay(Actions actions) {
  for (Action& action : actions) {
    if (auto* message = std::get_if<action::Send>(&action)) {
      send(std::move(message->hosts), std::move(message->message));
    } else if (const auto* drop = std::get_if<action::Disconnect>(&action)) {
      staff_.host_lost(drop->host);
      disconnect(drop->host);
    } else {
      if (const auto* connect = std::get_if<action::Connect>(&action)) links_.set(connect->host, LinkState::opening);
      if (auto* status = std::get_if<action::ShowStatus>(&action)) {
        status_asked_ = false;
        if (phase_ == Phase::regrouping) status->shortage = interlude_.shortage;
      }
      actions_.push_back(std::move(action));
    }
  }
}

void Job::relay_generation() {
  if (!generation_) return;
  Actions actions = generation_->advance();
  for (Action& action : actions) {
    auto* message = std::get_if<action::Send>(&action);
    if (message == nullptr) continue;
    for (int& host : message->hosts) host = staff_.lineup()[host].host;
    // A host that has been lost and is back has no part in this generation.
    std::erase_if(message->hosts, [this](int host) { return !staff_.position_of(host); });
    const auto* done = std::get_if<wire::FenceDone>(&message->message);
    if (done != nullptr && done->name.ends_with(protocol::kSyncedMeeting)) {
      staff_.synced();
      unrecovered_ = {};
      run_has_finished_ = false;
    } else if (done != nullptr && done->name.ends_with(protocol::kFinishedMeeting)) {
      staff_.run_finished();
      run_has_finished_ = true;
    }
  }
  relay(std::move(actions));
}

std::vector<int> Job::hosts_of_generation() const {
  std::vector<int> hosts;
  for (const HostShare& share : staff_.lineup()) {
    if (staff_.position_of(share.host)) hosts.push_back(share.host);
  }
  return hosts;
}

void Job::disconnect(int host) {
  if (links_[host] == LinkState::closed) return;
  links_.set(host, LinkState::closed);
  launched_hosts_.erase(host);
  hosts_ending_.erase(host);
  hosts_behind_.erase(host);
  actions_.emplace_back(action::Disconnect{host});
}

void Job::send(std::vector<int> hosts, wire::ToAgent message) {
  std::erase_if(hosts, [this](int host) { return links_[host] != LinkState::open; });
  if (!hosts.empty()) actions_.emplace_back(action::Send{std::move(hosts), std::move(message)});
}

void Job::say(Weight weight, std::string text) { actions_.emplace_back(action::Say{weight, std::move(text)}); }

}  // namespace hvdrun
