#include "launcher/supervisor/startup/path_check.hpp"

#include <algorithm>

#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/startup/network_survey.hpp"

namespace hvdrun {

PathCheck::PathCheck(const HostTable& table, std::vector<int> hosts, Seconds now, Actions& actions)
    : table_(table), hosts_(std::move(hosts)), deadline_(now + NetworkSurvey::kProbeTimeout) {
  actions.emplace_back(action::Send{hosts_, wire::OpenProbes{}});
}

void PathCheck::record(int from, const wire::ProbeResult& result) {
  if (pending_.erase({from, result.host}) > 0 && !result.error.empty())
    broken_.push_back({from, result.host, result.address, result.error});
}

std::optional<std::vector<PathCheck::CutOff>> PathCheck::advance(Seconds now, Actions& actions) {
  if (!is_probing_ && (ports_.size() >= hosts_.size() || now >= deadline_)) send_probes(now, actions);
  if (!is_probing_ || (!pending_.empty() && now < deadline_)) return std::nullopt;
  actions.emplace_back(action::Send{hosts_, wire::CloseProbes{}});
  return hosts_to_drop();
}

void PathCheck::send_probes(Seconds now, Actions& actions) {
  is_probing_ = true;
  deadline_ = now + 2 * NetworkSurvey::kProbeTimeout;
  std::vector<int> ring = hosts_;
  std::erase_if(ring, [this](int host) { return !ports_.contains(host); });
  for (std::size_t from = 0; from < ring.size(); ++from) {
    wire::Probe probe{.timeout_seconds = NetworkSurvey::kProbeTimeout.count()};
    for (std::size_t step = 1; step < std::min(ring.size(), kMaxTargets + 1); ++step) {
      const int to = ring[(from + step) % ring.size()];
      probe.targets.push_back({to, table_.addresses[to].address, ports_.at(to)});
      pending_.emplace(ring[from], to);
    }
    actions.emplace_back(action::Send{{ring[from]}, std::move(probe)});
  }
}

std::vector<PathCheck::CutOff> PathCheck::hosts_to_drop() {
  std::vector<CutOff> dropped;
  while (!broken_.empty()) {
    std::map<int, int> counts;
    for (const NetworkChoice::Path& path : broken_) {
      ++counts[path.from];
      ++counts[path.to];
    }
    const int worst =
        *std::max_element(hosts_.rbegin(), hosts_.rend(), [&](int a, int b) { return counts[a] < counts[b]; });
    const auto involves_it = [worst](const NetworkChoice::Path& path) {
      return path.from == worst || path.to == worst;
    };
    dropped.push_back(
        {worst, describe_path(table_.entries, *std::find_if(broken_.begin(), broken_.end(), involves_it))});
    std::erase_if(broken_, involves_it);
  }
  return dropped;
}

}  // namespace hvdrun
