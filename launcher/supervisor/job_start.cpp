// How a job gets its hosts to answer, and how a generation is launched.
#include <fmt/core.h>

#include <algorithm>

#include "common/ip_address.hpp"
#include "common/text.hpp"
#include "launcher/exit_status.hpp"
#include "launcher/supervisor/job.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {

void Job::on(const event::Awaiting& awaiting) {
  recruiter_ ? recruiter_->awaiting(awaiting.host, awaiting.cause) : startup_.awaiting(awaiting.host, awaiting.cause);
}

void Job::on(const event::Greeted& greeted) {
  const int host = greeted.host;
  if (links_[host] != LinkState::opening) return;
  links_.set(host, LinkState::open);
  on(event::Awaiting{host, "the agent started, but has not finished looking at the host; is a file system hanging?"});
  const Host& entry = hosts_.entries[host];
  send({host}, plan_.setup);
  if (suspending_) send({host}, wire::DriverPulse{.suspending = true});
  send({host}, wire::HostSetup{host, entry.name, hosts_.node_names[host],
                               entry.wdir.empty() ? plan_.folder : entry.wdir, greeted.local});
}

void Job::on(int host, const wire::HostReport& report) {
  if (hosts_.reports[host]) throw protocol::ProtocolError("a second report");
  for (const InterfaceAddress& own : report.addresses) {
    const bool is_address = own.address.find_first_not_of("0123456789abcdef.:") == std::string::npos;
    if (!is_address || !Subnet::parse(own.address)) {
      throw protocol::ProtocolError(fmt::format("the address {} is not numeric", quote(own.address)));
    }
  }
  if (phase_ != Phase::connecting && (!recruiter_ || phase_ == Phase::ending)) return;
  hosts_.reports[host] = report;
  say(action::Weight::detail, fmt::format("{} has answered after {:.3f} s", hosts_.label(host), now_.count()));
  const std::string& given = hosts_.entries[host].address;
  const auto is_given = [&](const InterfaceAddress& own) { return own.address == given; };
  if (!given.empty() && std::none_of(report.addresses.begin(), report.addresses.end(), is_given)) {
    say(action::Weight::notice,
        fmt::format("warning: no interface of {} has its address={}", hosts_.label(host), given));
  }
  if (report.obstacle == wire::Obstacle::none) return recruiter_ ? recruiter_->answered(host) : startup_.answered(host);
  if (!recruiter_) return startup_.failed(host, {report.obstacle_text}, now_);
  on(event::Closed{host, {report.obstacle_text}});
}

void Job::on(int host, const wire::ProbesOpen& open) {
  if (recruiter_) recruiter_->probes_open(host, open.port);
}

void Job::on(int host, const wire::ProbeResult& result) {
  if (recruiter_) recruiter_->record(host, result, now_);
  if (phase_ == Phase::probing) survey_.value().record(host, result, now_);
}

void Job::advance_start() {
  if (phase_ == Phase::connecting && startup_.is_over(now_)) conclude_startup();
  if (phase_ == Phase::connecting) {
    Actions actions;
    startup_.advance(now_, actions);
    relay(std::move(actions));
  }
  if (phase_ != Phase::probing) return;
  if (const auto outcome = survey_.value().outcome(now_)) conclude_probing(*outcome);
}

void Job::conclude_startup() {
  const std::string program = plan_.setup.command.empty() ? "" : plan_.setup.command.front();
  verdict_ = start_verdict(
      hosts_.entries, [this](int host) { return startup_.failure_of(host); }, hosts_.reports, program,
      plan_.trial_command, startup_.timed_out(now_) ? std::optional(plan_.start_timeout) : std::nullopt);
  for (const int host : plan_.placement.all_hosts()) {
    if (!hosts_.reports[host]) disconnect(host);
  }
  if (verdict_.status != exit_status::kSuccess && !plan_.check_only) {
    return end(wire::Ending::finished, {verdict_.status, "nothing was started, because " + verdict_.report});
  }
  if (links_.in_use() == 0) return conclude_check({.chosen = std::vector<InterfaceAddress>(hosts_.reports.size())});
  phase_ = Phase::probing;
  survey_.emplace(hosts_.entries, hosts_.reports, plan_.interfaces, plan_.check_only)
      .begin(plan_.known_network, now_, actions_);
}

void Job::conclude_probing(const NetworkChoice::Outcome& outcome) {
  if (plan_.check_only) return conclude_check(outcome);
  if (!outcome.works()) {
    return end(wire::Ending::finished, network_failed(plan_.placement, hosts_.reports, outcome, plan_.interfaces));
  }
  if (auto known = survey_.value().worth_keeping(outcome)) {
    actions_.emplace_back(action::RememberNetwork{std::move(*known)});
  }
  hosts_.addresses = outcome.chosen;
  send(plan_.placement.all_hosts(), wire::CloseProbes{});
  if (plan_.recovery.can_recover()) recruiter_.emplace(plan_, hosts_, links_).assume_ready();
  HostShares shares;
  for (const int host : plan_.placement.all_hosts()) shares.push_back({host, hosts_.entries[host].slots});
  launch(shares);
}

void Job::conclude_check(const NetworkChoice::Outcome& outcome) {
  CheckReport report{.broken_paths = outcome.broken};
  for (const int host : plan_.placement.all_hosts()) {
    report.hosts.push_back(
        {hosts_.reports[host], startup_.failure_of(host).value_or(LinkFailure{}).cause, outcome.chosen[host]});
  }
  for (const int host : outcome.without_candidate) {
    report.hosts[host].problem = why_no_candidate(hosts_.reports[host].value(), plan_.interfaces);
  }
  actions_.emplace_back(action::ShowChecks{std::move(report)});
  if (verdict_.status == exit_status::kSuccess && !outcome.works()) {
    verdict_ = {exit_status::kLaunchFailure, "the hosts cannot all reach each other"};
  }
  end(wire::Ending::finished, verdict_);
}

void Job::launch(const HostShares& shares) {
  HostList list;
  HostReports reports;
  const int first = shares.front().host;
  wire::JobMap map{.master_address = hosts_.addresses[first].address,
                   .master_port = hosts_.reports[first].value().master_port,
                   .generation = generations_++,
                   .restarts = restarts_,
                   .has_survivors = staff_.keeps_any(),
                   .has_used_libhvd = has_used_libhvd_};
  for (const HostShare& share : shares) {
    list.hosts.emplace_back(hosts_.entries[share.host]).slots = share.count;
    reports.push_back(hosts_.reports[share.host]);
    map.nodes.push_back({hosts_.node_names[share.host], share.count});
  }
  const Placement& placement =
      generation_.emplace(Placement(std::move(list), std::nullopt), plan_.limits, now_).placement();
  std::vector<std::vector<int>> crews = staff_.appoint(shares, hosts_.entries);
  const std::optional<int> stdin_worker = plan_.stdin_rank ? staff_.assign_stdin(*plan_.stdin_rank) : std::nullopt;
  action::Launched launched{placement.rank_count()};
  phase_ = Phase::running;
  launched_at_ = now_;
  commits_at_launch_ = commits_;
  change_was_asked_ = run_has_finished_ = false;
  paths_ = Paths::unchecked;
  if (status_asked_) generation_->ask_status();

  actions_.emplace_back(launch_record(placement, map.generation));
  send(hosts_of_generation(), std::move(map));
  const std::vector<bool> oversubscribed = oversubscribed_hosts(placement, reports);
  for (const int position : placement.all_hosts()) {
    const int host = shares[position].host;
    const InterfaceAddress& address = hosts_.addresses[host];
    say(action::Weight::detail, fmt::format("{} uses {} {} for {}", hosts_.label(host), address.interface,
                                            address.address, counted(shares[position].count, "rank")));
    wire::Launch order{address, oversubscribed[position], position, std::move(crews[position])};
    for (const int worker : order.workers) {
      order.seats.push_back({staff_.slot_of(worker), plan_.gpu_of(hosts_.entries[host], staff_.slot_of(worker))});
    }
    if (stdin_worker && staff_.has(*stdin_worker, host)) {
      order.stdin_worker = stdin_worker;
      launched.input_host = host;
    }
    send({host}, std::move(order));
    if (!launched_hosts_.insert(host).second) hosts_behind_.insert(host);
  }
  actions_.emplace_back(launched);
}

}  // namespace hvdrun
