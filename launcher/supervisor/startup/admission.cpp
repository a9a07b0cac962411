#include "launcher/supervisor/startup/admission.hpp"

namespace hvdrun {

Admission::Admission(const HostTable& table, std::vector<int> newcomers, std::vector<int> anchors,
                     bool anchors_are_proven, std::vector<std::string> interfaces, Seconds now, Actions& actions)
    : newcomers_(std::move(newcomers)),
      anchors_(std::move(anchors)),
      interfaces_(std::move(interfaces)),
      hosts_(table.entries),
      reports_(table.size()),
      proves_(anchors_are_proven),
      anchors_due_(now + NetworkSurvey::kProbeTimeout) {
  const std::vector<int> all = members();
  for (const int host : all) {
    reports_[host] = table.reports[host];
    proves_ |= reports_[host].value().network_id != table.reports[all.front()].value().network_id;
  }
  for (const int host : anchors_) {
    if (anchors_are_proven) hosts_[host].address = table.addresses[host].address;
    awaited_.insert(host);
  }
  actions.emplace_back(action::Send{anchors_, wire::OpenProbes{}});
}

std::vector<int> Admission::members() const {
  std::vector<int> all = anchors_;
  all.insert(all.end(), newcomers_.begin(), newcomers_.end());
  return all;
}

void Admission::probes_open(int host, std::uint16_t port) {
  if (awaited_.erase(host) > 0) reports_[host].value().probe_port = port;
}

void Admission::record(int from, const wire::ProbeResult& result, Seconds now) {
  if (survey_) survey_->record(from, result, now);
}

std::optional<NetworkChoice::Outcome> Admission::advance(Seconds now, Actions& actions) {
  if (!survey_ && awaited_.empty())
    survey_.emplace(hosts_, reports_, interfaces_, false).begin(std::nullopt, now, actions);
  if (survey_) return survey_->outcome(now);
  if (now < anchors_due_) return std::nullopt;
  NetworkChoice::Outcome outcome;
  for (const int host : newcomers_)
    outcome.broken.push_back({*awaited_.begin(), host, "any address", "its agent is silent"});
  return outcome;
}

}  // namespace hvdrun
