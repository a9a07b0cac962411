#include "launcher/supervisor/startup/admission.hpp"

namespace hvdrun {

Admission::Admission(JobContext& job, std::vector<int> newcomers, std::vector<int> anchors, bool anchors_are_proven)
    : job_(job),
      newcomers_(std::move(newcomers)),
      anchors_(std::move(anchors)),
      hosts_(job.hosts.entries),
      reports_(job.hosts.size()),
      proves_(anchors_are_proven),
      anchors_due_(job_.now + NetworkSurvey::kProbeTimeout) {
  const std::vector<int> all = members();
  for (const int host : all) {
    reports_[host] = job.hosts.reports[host];
    proves_ |= reports_[host].value().network_id != job.hosts.reports[all.front()].value().network_id;
  }
  for (const int host : anchors_) {
    if (anchors_are_proven) hosts_[host].address = job.hosts.addresses[host].address;
    awaited_.insert(host);
  }
  job_.send(anchors_, wire::OpenProbes{});
}

std::vector<int> Admission::members() const {
  std::vector<int> all = anchors_;
  all.insert(all.end(), newcomers_.begin(), newcomers_.end());
  return all;
}

void Admission::probes_open(int host, std::uint16_t port) {
  if (awaited_.contains(host)) reports_[host].value().probe_port = port;
  awaited_.erase(host);
}

void Admission::record(int from, const wire::ProbeResult& result) {
  if (survey_) survey_->record(from, result);
}

std::optional<NetworkChoice::Outcome> Admission::advance() {
  if (!survey_ && awaited_.empty()) survey_.emplace(job_, hosts_, reports_, std::nullopt);
  if (survey_) return survey_->outcome();
  if (job_.now < anchors_due_) return std::nullopt;
  NetworkChoice::Outcome outcome;
  for (const int host : newcomers_)
    outcome.broken.push_back({*awaited_.begin(), host, "any address", "its agent is silent"});
  return outcome;
}

}  // namespace hvdrun
