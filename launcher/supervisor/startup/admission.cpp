#include "launcher/supervisor/startup/admission.hpp"

namespace hvdrun {

Admission::Admission(JobContext& job, std::vector<int> new_hosts, std::vector<int> reference_hosts,
                     bool references_are_proven)
    : job_(job),
      new_hosts_(std::move(new_hosts)),
      reference_hosts_(std::move(reference_hosts)),
      hosts_(job.hosts.entries),
      reports_(job.hosts.size()),
      proves_(references_are_proven),
      references_due_(job_.now + NetworkProber::kProbeTimeout) {
  const std::vector<int> all = members();
  for (const int host : all) {
    reports_[host] = job.hosts.reports[host];
    proves_ |= reports_[host].value().network_id != job.hosts.reports[all.front()].value().network_id;
  }
  for (const int host : reference_hosts_) {
    if (references_are_proven) hosts_[host].address = job.hosts.addresses[host].address;
    awaited_.insert(host);
  }
  job_.send(reference_hosts_, wire::OpenProbes{});
}

std::vector<int> Admission::members() const {
  std::vector<int> all = reference_hosts_;
  all.insert(all.end(), new_hosts_.begin(), new_hosts_.end());
  return all;
}

void Admission::probes_open(int host, std::uint16_t port) {
  if (awaited_.contains(host)) reports_[host].value().probe_port = port;
  awaited_.erase(host);
}

void Admission::record(int from, const wire::ProbeResult& result) {
  if (prober_) prober_->record(from, result);
}

std::optional<NetworkChoice::Outcome> Admission::advance() {
  if (!prober_ && awaited_.empty()) prober_.emplace(job_, hosts_, reports_, std::nullopt);
  if (prober_) return prober_->outcome();
  if (job_.now < references_due_) return std::nullopt;
  NetworkChoice::Outcome outcome;
  for (const int host : new_hosts_)
    outcome.broken.push_back({*awaited_.begin(), host, "any address", "its agent is silent"});
  return outcome;
}

}  // namespace hvdrun
