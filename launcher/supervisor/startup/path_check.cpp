#include "launcher/supervisor/startup/path_check.hpp"

#include <algorithm>

#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/startup/network_prober.hpp"

namespace hvdrun {

PathCheck::PathCheck(JobContext& job, std::vector<int> hosts)
    : job_(job), hosts_(std::move(hosts)), deadline_(job_.now + NetworkProber::kProbeTimeout) {
  job_.send(hosts_, wire::OpenProbes{});
}

void PathCheck::record(int from, const wire::ProbeResult& result) {
  const bool was_pending = pending_.erase({from, result.host}) > 0;
  if (was_pending && !result.error.empty()) broken_.push_back({from, result.host, result.address, result.error});
}

std::optional<std::vector<PathCheck::CutOff>> PathCheck::advance() {
  if (!is_probing_ && (ports_.size() >= hosts_.size() || job_.now >= deadline_)) send_probes();
  if (!is_probing_ || (!pending_.empty() && job_.now < deadline_)) return std::nullopt;
  job_.send(hosts_, wire::CloseProbes{});
  return hosts_to_drop();
}

void PathCheck::send_probes() {
  is_probing_ = true;
  deadline_ = job_.now + 2 * NetworkProber::kProbeTimeout;
  std::vector<int> ring = hosts_;
  std::erase_if(ring, [this](int host) { return !ports_.contains(host); });
  for (std::size_t from = 0; from < ring.size(); ++from) {
    wire::Probe probe{.timeout_seconds = NetworkProber::kProbeTimeout.count()};
    for (std::size_t step = 1; step < std::min(ring.size(), kMaxTargets + 1); ++step) {
      const int to = ring[(from + step) % ring.size()];
      probe.targets.push_back({to, job_.hosts.addresses[to].address, ports_.at(to)});
      pending_.emplace(ring[from], to);
    }
    job_.send({ring[from]}, std::move(probe));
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
    dropped.push_back({worst, describe_path(job_.hosts.entries, *std::ranges::find_if(broken_, involves_it))});
    std::erase_if(broken_, involves_it);
  }
  return dropped;
}

}  // namespace hvdrun
