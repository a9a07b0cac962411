#include "launcher/supervisor/startup/network_prober.hpp"

#include <algorithm>
#include <map>

#include "common/fingerprint.hpp"

namespace hvdrun {
namespace {

std::vector<int> hosts_with_reports(const HostReports& reports) {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(reports); ++host) {
    if (reports[host]) hosts.push_back(host);
  }
  return hosts;
}

std::vector<HostNetwork> networks_of(const std::vector<Host>& hosts, const HostReports& reports) {
  std::vector<HostNetwork> networks;
  for (int host = 0; host < std::ssize(reports); ++host) {
    const auto& report = reports[host];
    if (report) networks.push_back({report->network_id, report->addresses, hosts[host].address});
  }
  return networks;
}

}  // namespace

NetworkProber::NetworkProber(JobContext& job, const std::vector<Host>& hosts, const HostReports& reports,
                             const std::optional<KnownNetwork>& known)
    : job_(job),
      reports_(reports),
      members_(hosts_with_reports(reports)),
      choice_(networks_of(hosts, reports), job.plan.interfaces, job.plan.check_only) {
  Fingerprint fingerprint;
  for (const int host : members_) {
    fingerprint.add("host");
    for (const InterfaceAddress& address : reports[host].value().addresses) {
      fingerprint.add(fmt::format("{} {}/{}", address.interface, address.address, address.prefix_length));
    }
  }
  fingerprint_ = fingerprint.hex();
  if (known && known->fingerprint == fingerprint_) reused_ = choice_.reuse(known->addresses);
  if (reused_) {
    job.log(action::Severity::detail, "using the cached network choice");
  } else {
    send_probes();
  }
}

void NetworkProber::send_probes() {
  std::map<int, wire::Probe> probes;
  for (const NetworkChoice::Path& path : choice_.probes()) {
    const int to = members_[path.to];
    probes[members_[path.from]].targets.push_back({to, path.address, reports_[to].value().probe_port});
  }
  if (!probes.empty()) {
    job_.log(action::Severity::detail, fmt::format("probing {} network paths", choice_.probes().size()));
  }
  for (auto& [host, probe] : probes) {
    probe.timeout_seconds = kProbeTimeout.count();
    job_.send({host}, std::move(probe));
  }
}

void NetworkProber::record(int from, const wire::ProbeResult& result) {
  last_result_ = job_.now;
  choice_.record(member_of(from), member_of(result.host), result.address, result.error);
}

std::optional<NetworkChoice::Outcome> NetworkProber::outcome() {
  if (job_.now >= next_deadline()) choice_.expire();
  const auto found = reused_ ? reused_ : choice_.outcome();
  return found ? std::optional(by_job_index(*found)) : std::nullopt;
}

std::optional<KnownNetwork> NetworkProber::choice_to_cache(const NetworkChoice::Outcome& outcome) const {
  if (reused_ || choice_.probes().empty()) return std::nullopt;
  KnownNetwork known{fingerprint_, {}};
  for (const InterfaceAddress& chosen : outcome.chosen) known.addresses.push_back(chosen.address);
  return known;
}

NetworkChoice::Outcome NetworkProber::by_job_index(const NetworkChoice::Outcome& outcome) const {
  NetworkChoice::Outcome mapped = outcome;
  mapped.chosen.assign(reports_.size(), {});
  for (std::size_t i = 0; i < members_.size(); ++i) mapped.chosen[members_[i]] = outcome.chosen[i];
  for (int& host : mapped.without_candidate) host = members_[host];
  for (NetworkChoice::Path& path : mapped.broken) {
    path.from = members_[path.from];
    path.to = members_[path.to];
  }
  return mapped;
}

int NetworkProber::member_of(int host) const {
  const auto found = std::lower_bound(members_.begin(), members_.end(), host);
  return found != members_.end() && *found == host ? static_cast<int>(found - members_.begin()) : -1;
}

}  // namespace hvdrun
