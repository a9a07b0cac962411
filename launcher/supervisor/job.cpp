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
      links_(placement_.host_count(), LinkState::closed),
      fences_(placement_),
      rank_running_(placement_.rank_count()) {}

Actions Job::handle(const Event& event, Seconds now) {
  if (phase_ == Phase::done) return {};
  now_ = now;
  std::visit([this](const auto& kind) { on(kind); }, event);
  advance();
  return std::exchange(actions_, {});
}

Seconds Job::next_deadline() const {
  if (phase_ == Phase::connecting) return startup_.next_deadline();
  if (phase_ == Phase::probing) return survey_.value().next_deadline();
  if (phase_ != Phase::ending) return kNever;
  return last_heard_ + (links_leaving_ == links_in_use_ ? kClosingTime : patience_);
}

void Job::advance() {
  if (phase_ == Phase::connecting && startup_.is_over(now_)) conclude_startup();
  if (phase_ == Phase::connecting) {
    const std::size_t first = actions_.size();
    startup_.advance(now_, actions_);
    for (std::size_t i = first; i < actions_.size(); ++i) {
      if (const auto* connect = std::get_if<action::Connect>(&actions_[i])) set_link(connect->host, LinkState::opening);
    }
  }
  if (phase_ == Phase::probing) {
    if (const auto outcome = survey_.value().outcome(now_)) conclude_probing(*outcome);
  }
  if (phase_ == Phase::running && ranks_running_ == 0) end(wire::Ending::finished, {});
  if (phase_ == Phase::ending && (links_in_use_ == 0 || now_ >= next_deadline())) finish();
}

void Job::on(const event::Awaiting& awaiting) { startup_.awaiting(awaiting.host, awaiting.cause); }

void Job::on(const event::Greeted& greeted) {
  const int host = greeted.host;
  if (links_[host] != LinkState::opening) return;
  set_link(host, LinkState::open);
  startup_.awaiting(host, "the agent started, but has not finished looking at the host; is a file system hanging?");
  const Host& entry = placement_.hosts()[host];
  send({host}, plan_.setup);
  send({host}, wire::HostSetup{host, entry.name, node_names_[host], entry.wdir.empty() ? plan_.folder : entry.wdir,
                               greeted.local});
}

void Job::on(const event::Received& received) {
  if (links_[received.host] != LinkState::open) return;
  last_heard_ = now_;
  try {
    std::visit([&](const auto& message) { on(received.host, message); }, received.message);
  } catch (const protocol::ProtocolError& error) {
    on(event::Closed{received.host, {fmt::format("its agent broke the protocol: {}", error.what())}});
  }
}

void Job::on(const event::Heard& /*heard*/) { last_heard_ = now_; }

void Job::on(const event::Closed& closed) {
  const LinkState before = links_[closed.host];
  if (before == LinkState::closed) return;
  disconnect(closed.host);
  if (before == LinkState::leaving) return;
  if (phase_ != Phase::ending) return host_failed(closed.host, closed.failure);
  if (verdict_.status == exit_status::kSuccess && !plan_.check_only) {
    say(Weight::notice, fmt::format("lost {} after its ranks had finished, perhaps with the end of their output: {}",
                                    placement_.label(closed.host), closed.failure.cause));
  }
}

void Job::on(const event::StopSignal& signal) {
  if (phase_ != Phase::ending) {
    const std::string name = signal_name(signal.number);
    if (phase_ == Phase::running) {
      say(Weight::notice, fmt::format("got {}; the ranks have {} s to stop{}", name, plan_.setup.grace_seconds,
                                      signal.number == SIGINT ? ", or press Ctrl-C again" : ""));
    }
    end(wire::Ending::stop, {exit_status::for_signal(signal.number), fmt::format("the job was stopped by {}", name)});
  } else if (signal.number == SIGINT) {
    // Not on a second SIGTERM: tools such as timeout(1) send one to the process and one to its group.
    send(hosts_with(LinkState::open), wire::End{wire::Ending::kill});
    patience_ = std::min(patience_, now_ - last_heard_ + kFarewellSlack / 2);
  }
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

void Job::on(int host, const wire::RankStarted& started) {
  expect_own_rank(host, started.rank);
  say(Weight::detail, fmt::format("{} has pid {}", placement_.rank_label(started.rank), started.pid));
}

void Job::on(int host, const wire::RankEnded& ended) {
  expect_own_rank(host, ended.rank);
  if (!rank_running_[ended.rank]) throw protocol::ProtocolError("the end of a rank that was not running");
  rank_running_[ended.rank] = false;
  --ranks_running_;
  say(Weight::detail, fmt::format("{} {}", placement_.rank_label(ended.rank), fate_of(ended)));
  if (phase_ == Phase::running && (ended.code != 0 || ended.signal != 0)) fail(rank_failed(placement_, ended));
}

void Job::on(int host, const wire::RankAborted& aborted) {
  expect_own_rank(host, aborted.rank);
  if (phase_ != Phase::running) return;
  fail(rank_aborted(placement_, aborted));
  std::erase(stopped_ranks_, aborted.rank);
}

void Job::on(int host, const wire::FenceEnter& entry) {
  // Also while the job ends: a rank may leave through MPI_Finalize in its grace period.
  send(fences_.enter(host, entry));
}

void Job::on(int host, const wire::FetchRequest& request) {
  if (request.asker != host || !placement_.has_rank(request.rank)) throw protocol::ProtocolError("a bad fetch");
  send({placement_.host_of(request.rank)}, request);
}

void Job::on(int /*host*/, const wire::FetchReply& reply) {
  if (reply.asker < 0 || reply.asker >= placement_.host_count()) throw protocol::ProtocolError("a bad fetch reply");
  send({reply.asker}, reply);
}

void Job::on(int host, const wire::Departure& departure) {
  expect_own_rank(host, departure.rank);
  announce(sessions_.departed(departure));
}

void Job::on(int host, const wire::AgentFailed& failed) {
  if (phase_ != Phase::ending) host_failed(host, {printable(failed.reason, 1000)});
}

void Job::on(int host, const wire::Farewell& /*farewell*/) {
  set_link(host, LinkState::leaving);
  if (phase_ != Phase::ending) host_failed(host, {"its agent left unasked"});
}

void Job::host_failed(int host, const LinkFailure& failure) {
  if (phase_ == Phase::connecting) {
    say(Weight::detail, fmt::format("{}: {}", placement_.label(host), failure.cause));
    reports_[host].reset();
    return startup_.failed(host, failure, now_);
  }
  const auto first = rank_running_.begin() + placement_.first_rank(host);
  const auto last = first + placement_.hosts()[host].slots;
  if (phase_ == Phase::running && std::find(first, last, true) == last) {
    return say(Weight::notice,
               fmt::format("lost {} after its ranks had finished: {}", placement_.label(host), failure.cause));
  }
  fail(host_lost(placement_, host, failure));
  std::erase_if(stopped_ranks_, [&](int rank) { return placement_.host_of(rank) == host; });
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
  if (links_in_use_ == 0) return conclude_check({.chosen = std::vector<InterfaceAddress>(reports_.size())});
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
  ranks_running_ = placement_.rank_count();
  rank_running_.assign(ranks_running_, true);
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

void Job::fail(Verdict verdict) {
  // Said at once too, because the report has to wait for the other ranks and for all output.
  if (ranks_running_ > 0) {
    say(Weight::notice, fmt::format("{}; stopping the job", split(verdict.report, '\n').back()));
  }
  end(wire::Ending::stop, std::move(verdict));
}

void Job::end(wire::Ending how, Verdict verdict) {
  verdict_ = std::move(verdict);
  patience_ = kFarewellSlack + Seconds(phase_ == Phase::running ? plan_.setup.grace_seconds : 0);
  phase_ = Phase::ending;
  last_heard_ = now_;
  for (int rank = 0; rank < placement_.rank_count(); ++rank) {
    if (rank_running_[rank]) stopped_ranks_.push_back(rank);
  }
  for (const int host : hosts_with(LinkState::opening)) disconnect(host);
  send(hosts_with(LinkState::open), wire::End{how});
}

void Job::finish() {
  phase_ = Phase::done;
  if (const std::vector<int> silent = hosts_with(LinkState::open); !silent.empty()) {
    say(Weight::error, fmt::format("{} did not confirm that the job has ended there; processes may be left",
                                   placement_.labels(silent)));
  }
  for (const int host : placement_.all_hosts()) disconnect(host);
  if (!stopped_ranks_.empty()) {
    verdict_.report = fmt::format("stopped rank{} {}\n{}", stopped_ranks_.size() > 1 ? "s" : "",
                                  number_ranges(stopped_ranks_), verdict_.report);
  }
  actions_.emplace_back(action::Finish{verdict_});
}

void Job::expect_own_rank(int host, int rank) const {
  if (!placement_.has_rank(rank) || placement_.host_of(rank) != host) {
    throw protocol::ProtocolError(fmt::format("rank {} is not one of this host's", rank));
  }
}

void Job::disconnect(int host) {
  if (links_[host] == LinkState::closed) return;
  set_link(host, LinkState::closed);
  actions_.emplace_back(action::Disconnect{host});
}

void Job::set_link(int host, LinkState state) {
  links_in_use_ += (state != LinkState::closed ? 1 : 0) - (links_[host] != LinkState::closed ? 1 : 0);
  links_leaving_ += (state == LinkState::leaving ? 1 : 0) - (links_[host] == LinkState::leaving ? 1 : 0);
  links_[host] = state;
}

std::vector<int> Job::hosts_with(LinkState state) const {
  std::vector<int> hosts = placement_.all_hosts();
  std::erase_if(hosts, [&](int host) { return links_[host] != state; });
  return hosts;
}

void Job::send(std::vector<int> hosts, wire::ToAgent message) {
  std::erase_if(hosts, [this](int host) { return links_[host] != LinkState::open; });
  if (!hosts.empty()) actions_.emplace_back(action::Send{std::move(hosts), std::move(message)});
}

void Job::send(std::optional<action::Send> answer) {
  if (answer) send(std::move(answer->hosts), std::move(answer->message));
}

void Job::announce(const std::vector<wire::Departure>& departures) {
  for (const wire::Departure& departure : departures) send(placement_.all_hosts(), departure);
}

void Job::say(Weight weight, std::string text) { actions_.emplace_back(action::Say{weight, std::move(text)}); }

}  // namespace hvdrun
