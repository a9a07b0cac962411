#include "launcher/supervisor/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

using action::Weight;

/// PMIx tells nodes apart by name, and may drop all from the first dot, so the part before it is made unique.
std::vector<std::string> unique_node_names(const Placement& placement) {
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const Host& host : placement.hosts()) {
    std::string name = host.name;
    const bool numeric = name.find(':') != std::string::npos || name.find_first_not_of("0123456789.") >= name.size();
    if (numeric) {
      std::replace_if(
          name.begin(), name.end(), [](char c) { return c == '.' || c == ':' || c == '%'; }, '-');
      name.insert(0, "ip-");
    }
    name.resize(std::min(name.find('.'), name.size()));
    while (!taken.insert(name).second) name += fmt::format("-{}", names.size());
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

Job::Job(const JobPlan& plan)
    : plan_(plan),
      placement_(plan.placement),
      startup_(placement_, plan.start_timeout, plan.check_only, plan.seed),
      reports_(placement_.host_count()),
      node_names_(unique_node_names(placement_)),
      links_(placement_.host_count(), plan.limits),
      next_pulse_(plan.limits.pulse()),
      job_deadline_(plan.limits.job) {}

Actions Job::handle(const Event& event, Seconds now) {
  if (phase_ == Phase::done) return {};
  now_ = now;
  links_.advance_to(now);
  if (generation_) generation_->set_time(now);
  std::visit([this](const auto& kind) { on(kind); }, event);
  advance();
  return std::exchange(actions_, {});
}

Seconds Job::next_deadline() const {
  if (phase_ == Phase::done) return kNever;
  const Seconds routine = std::min(next_pulse_, generation_ ? generation_->next_deadline() : kNever);
  if (phase_ == Phase::connecting) return std::min({routine, job_deadline_, startup_.next_deadline()});
  if (phase_ == Phase::probing) return std::min({routine, job_deadline_, survey_.value().next_deadline()});
  return std::min(routine, phase_ == Phase::running ? job_deadline_ : farewell_deadline());
}

Seconds Job::farewell_deadline() const {
  return last_heard_ + (links_.leaving() == links_.in_use() ? kClosingTime : patience_);
}

void Job::advance() {
  if (now_ >= next_pulse_) pulse();
  if (phase_ < Phase::ending && now_ >= job_deadline_) {
    const std::string report =
        fmt::format("the job has reached its limit of {} s (--job-timeout)", plan_.limits.job.count());
    actions_.emplace_back(action::Record{"job_timeout", {{"culprits", std::vector<int>()}, {"message", report}}});
    if (phase_ == Phase::running) say(Weight::notice, report + "; stopping it");
    end(wire::Ending::stop, {exit_status::kLimit, report});
  }
  if (phase_ == Phase::connecting && startup_.is_over(now_)) conclude_startup();
  if (phase_ == Phase::connecting) {
    const std::size_t first = actions_.size();
    startup_.advance(now_, actions_);
    for (std::size_t i = first; i < actions_.size(); ++i) {
      if (const auto* connect = std::get_if<action::Connect>(&actions_[i]))
        links_.set(connect->host, LinkState::opening);
    }
  }
  if (phase_ == Phase::probing) {
    if (const auto outcome = survey_.value().outcome(now_)) conclude_probing(*outcome);
  }
  advance_generation();
  if (phase_ == Phase::running && generation().must_stop()) end(wire::Ending::stop, {exit_status::kLaunchFailure});
  if (phase_ == Phase::running && !generation().has_running_ranks()) end(wire::Ending::finished, {});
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
  if (generation_) generation_->review(!links_.silent_for(4 * limits.pulse()).empty());
}

void Job::advance_generation() {
  if (!generation_) return;
  for (Action& action : generation_->advance()) {
    if (auto* message = std::get_if<action::Send>(&action)) {
      send(std::move(message->hosts), std::move(message->message));
    } else {
      actions_.push_back(std::move(action));
    }
  }
}

Generation& Job::generation() {
  if (!generation_) throw protocol::ProtocolError("a message about ranks came before the launch");
  return *generation_;
}

void Job::on(const event::Awaiting& awaiting) { startup_.awaiting(awaiting.host, awaiting.cause); }

void Job::on(const event::Greeted& greeted) {
  const int host = greeted.host;
  if (links_[host] != LinkState::opening) return;
  links_.set(host, LinkState::open);
  startup_.awaiting(host, "the agent started, but has not finished looking at the host; is a file system hanging?");
  const Host& entry = placement_.hosts()[host];
  send({host}, plan_.setup);
  if (suspending_) send({host}, wire::DriverPulse{.suspending = true});
  send({host}, wire::HostSetup{host, entry.name, node_names_[host], entry.wdir.empty() ? plan_.folder : entry.wdir,
                               greeted.local});
}

void Job::on(const event::Received& received) {
  if (links_[received.host] != LinkState::open) return;
  links_.heard(received.host);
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
  if (generation_) generation_->host_lost(closed.host, closed.failure);
  if (verdict_.status == exit_status::kSuccess && !plan_.check_only) {
    say(Weight::notice, fmt::format("lost {} after its ranks had finished, perhaps with the end of their output: {}",
                                    placement_.label(closed.host), closed.failure.cause));
  }
}

void Job::on(const event::StopSignal& signal) {
  actions_.emplace_back(action::Record{"signal", {{"signal", signal_name(signal.number)}}});
  if (phase_ != Phase::ending) {
    const std::string name = signal_name(signal.number);
    if (phase_ == Phase::running) {
      say(Weight::notice, fmt::format("got {}; the ranks have {} s to stop{}", name, plan_.setup.grace_seconds,
                                      signal.number == SIGINT ? ", or press Ctrl-C again" : ""));
    }
    end(wire::Ending::stop, {exit_status::for_signal(signal.number), fmt::format("the job was stopped by {}", name)});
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
  if (generation_) return generation_->ask_status();
  RankViews ranks;
  for (int rank = 0; rank < placement_.rank_count(); ++rank) ranks.emplace_back(wire::RankView{rank});
  actions_.emplace_back(action::ShowStatus{"starting", placement_.hosts(), std::move(ranks)});
}

void Job::on(const event::DriverFailed& failed) {
  if (phase_ != Phase::ending) return end(wire::Ending::stop, failed.verdict);
  if (verdict_.status == exit_status::kSuccess) verdict_ = failed.verdict;
}

void Job::on(int host, const wire::HostReport& report) {
  if (reports_[host]) throw protocol::ProtocolError("a second report");
  if (phase_ != Phase::connecting) return;
  reports_[host] = report;
  say(Weight::detail, fmt::format("{} has answered after {:.3f} s", placement_.label(host), now_.count()));
  const std::string& given = placement_.hosts()[host].address;
  const auto is_given = [&](const InterfaceAddress& own) { return own.address == given; };
  if (!given.empty() && std::none_of(report.addresses.begin(), report.addresses.end(), is_given)) {
    say(Weight::notice, fmt::format("warning: no interface of {} has its address={}", placement_.label(host), given));
  }
  if (report.obstacle == wire::Obstacle::none) return startup_.answered(host);
  startup_.failed(host, {report.obstacle_text}, now_);
}

void Job::on(int host, const wire::ProbeResult& result) {
  if (phase_ == Phase::probing) survey_.value().record(host, result, now_);
}

void Job::on(int host, const wire::AgentPulse& pulse) {
  links_.compare_clocks(host, pulse.time);
  if (generation_) generation_->on(host, pulse);
}

void Job::on(int host, const wire::RankEnded& ended) {
  generation().on(host, ended, links_.job_time(host, ended.time));
}

void Job::on(int host, const wire::AgentFailed& failed) {
  if (phase_ != Phase::ending) host_failed(host, {printable(failed.reason, 1000)});
}

void Job::on(int host, const wire::Farewell& /*farewell*/) {
  links_.set(host, LinkState::leaving);
  if (phase_ != Phase::ending) host_failed(host, {"its agent left unasked"});
}

void Job::host_failed(int host, const LinkFailure& failure) {
  if (phase_ == Phase::connecting) {
    say(Weight::detail, fmt::format("{}: {}", placement_.label(host), failure.cause));
    reports_[host].reset();
    return startup_.failed(host, failure, now_);
  }
  if (generation_) return generation_->host_lost(host, failure);
  end(wire::Ending::stop, host_lost(placement_, host, failure));
}

void Job::conclude_startup() {
  const std::string program = plan_.setup.command.empty() ? "" : plan_.setup.command.front();
  verdict_ = start_verdict(placement_, startup_, reports_, program, plan_.trial_command,
                           startup_.timed_out(now_) ? std::optional(plan_.start_timeout) : std::nullopt);
  for (const int host : placement_.all_hosts()) {
    if (!reports_[host]) disconnect(host);
  }
  if (verdict_.status != exit_status::kSuccess && !plan_.check_only) {
    return end(wire::Ending::finished, {verdict_.status, "nothing was started, because " + verdict_.report});
  }
  if (links_.in_use() == 0) return conclude_check({.chosen = std::vector<InterfaceAddress>(reports_.size())});
  phase_ = Phase::probing;
  survey_.emplace(placement_, reports_, plan_.interfaces, plan_.check_only).begin(plan_.known_network, now_, actions_);
}

void Job::conclude_probing(const NetworkChoice::Outcome& outcome) {
  if (plan_.check_only) return conclude_check(outcome);
  if (!outcome.works()) {
    return end(wire::Ending::finished, network_failed(placement_, reports_, outcome, plan_.interfaces));
  }
  if (auto known = survey_.value().worth_keeping(outcome)) {
    actions_.emplace_back(action::RememberNetwork{std::move(*known)});
  }
  launch(outcome.chosen);
}

void Job::conclude_check(const NetworkChoice::Outcome& outcome) {
  CheckReport report{.broken_paths = outcome.broken};
  for (const int host : placement_.all_hosts()) {
    report.hosts.push_back(
        {reports_[host], startup_.failure_of(host).value_or(LinkFailure{}).cause, outcome.chosen[host]});
  }
  for (const int host : outcome.without_candidate) {
    report.hosts[host].problem = why_no_candidate(reports_[host].value(), plan_.interfaces);
  }
  actions_.emplace_back(action::ShowChecks{std::move(report)});
  if (verdict_.status == exit_status::kSuccess && !outcome.works()) {
    verdict_ = {exit_status::kLaunchFailure, "the hosts cannot all reach each other"};
  }
  end(wire::Ending::finished, verdict_);
}

void Job::launch(const std::vector<InterfaceAddress>& addresses) {
  phase_ = Phase::running;
  generation_.emplace(placement_, plan_.limits, now_);
  actions_.emplace_back(launch_record(placement_));
  wire::JobMap map{.master_address = addresses.front().address, .master_port = reports_.front().value().master_port};
  for (const int host : placement_.all_hosts())
    map.nodes.push_back({node_names_[host], placement_.hosts()[host].slots});
  send(placement_.all_hosts(), std::move(map));
  const std::vector<bool> oversubscribed = oversubscribed_hosts(placement_, reports_);
  for (const int host : placement_.all_hosts()) {
    say(Weight::detail, fmt::format("{} uses {} {} for {}", placement_.label(host), addresses[host].interface,
                                    addresses[host].address, counted(placement_.hosts()[host].slots, "rank")));
    send({host}, wire::Launch{addresses[host], oversubscribed[host]});
  }
  actions_.emplace_back(action::Launched{});
}

void Job::end(wire::Ending how, Verdict verdict) {
  verdict_ = std::move(verdict);
  patience_ = kFarewellSlack + Seconds(phase_ == Phase::running ? plan_.setup.grace_seconds : 0);
  phase_ = Phase::ending;
  last_heard_ = now_;
  if (generation_) generation_->stop();
  advance_generation();
  for (const int host : links_.with(LinkState::opening)) disconnect(host);
  send(links_.with(LinkState::open), wire::End{how});
}

void Job::finish() {
  for (const int host : links_.with(LinkState::open)) unconfirmed_hosts_.push_back(host);
  if (!unconfirmed_hosts_.empty()) {
    say(Weight::error, fmt::format("{} did not confirm that the job has ended there; processes may be left",
                                   placement_.labels(unconfirmed_hosts_)));
  }
  for (const int host : placement_.all_hosts()) disconnect(host);
  if (generation_) verdict_ = generation_->conclude(std::move(verdict_));
  advance_generation();
  phase_ = Phase::done;
  actions_.emplace_back(action::Finish{verdict_});
}

void Job::disconnect(int host) {
  if (links_[host] == LinkState::closed) return;
  links_.set(host, LinkState::closed);
  actions_.emplace_back(action::Disconnect{host});
}

void Job::send(std::vector<int> hosts, wire::ToAgent message) {
  std::erase_if(hosts, [this](int host) { return links_[host] != LinkState::open; });
  if (!hosts.empty()) actions_.emplace_back(action::Send{std::move(hosts), std::move(message)});
}

void Job::say(Weight weight, std::string text) { actions_.emplace_back(action::Say{weight, std::move(text)}); }

}  // namespace hvdrun
