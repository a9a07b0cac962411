#include "launcher/supervisor/startup/measurer.hpp"

#include <algorithm>
#include <cmath>

#include "launcher/supervisor/startup/network_prober.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kRoundTimeout{20};
constexpr std::size_t kMaxDistances = 8;
constexpr std::size_t kMaxSecondTries = 32;

void require_figures(std::initializer_list<double> figures) {
  if (!std::ranges::all_of(figures, [](double figure) { return std::isfinite(figure) && figure >= 0; }))
    throw protocol::ProtocolError("a measurement that is no number");
}

}  // namespace

Measurer::Measurer(JobContext& job, const std::vector<InterfaceAddress>& addresses) : job_(job), addresses_(addresses) {
  std::map<std::string, std::size_t> turns;
  std::set<std::string> networks;
  std::vector<int> machines;
  for (int host = 0; host < std::ssize(addresses); ++host) {
    const std::optional<wire::HostReport>& report = job.hosts.reports[host];
    if (!report) continue;
    const std::size_t turn = turns[report->boot_id]++;
    planned_.resize(std::max(planned_.size(), turn + 1));
    planned_[turn].hosts.insert(host);
    if (!addresses[host].address.empty() && networks.insert(report->network_id).second) machines.push_back(host);
  }
  plan_links(machines);
}

/// The distances lie between those of neighbours and of the farthest, in equal ratios, as those within and between
/// racks do.
void Measurer::plan_links(const std::vector<int>& machines) {
  const std::size_t count = machines.size();
  std::size_t distance = 0;
  for (std::size_t index = 0; index < kMaxDistances && distance + 1 < count; ++index) {
    const double spread = std::pow(static_cast<double>(count) / 2, static_cast<double>(index) / (kMaxDistances - 1));
    distance = std::max(distance + 1, static_cast<std::size_t>(spread));
    Round& round = planned_.emplace_back();
    for (std::size_t i = 0; i < count; ++i) round.links.emplace(machines[i], machines[(i + distance) % count]);
  }
}

void Measurer::plan_second_tries() {
  const Measurements::Usual usual = measurements_.usual();
  for (const auto& [host, own] : measurements_.hosts) {
    if (own && usual.is_slow(*own)) planned_.push_back({.hosts = {host}});
  }
  for (const auto& [link, figures] : measurements_.links) {
    if (figures.error.empty() && usual.is_slow(figures)) planned_.push_back({.links = {link}});
  }
  planned_.resize(std::min(planned_.size(), kMaxSecondTries));
}

bool Measurer::advance() {
  if ((!awaited_.hosts.empty() || !awaited_.links.empty()) && job_.now < deadline_) return false;
  if (planned_.empty() && !std::exchange(has_planned_second_tries_, true)) plan_second_tries();
  if (planned_.empty()) return true;
  begin(std::move(planned_.front()));
  planned_.pop_front();
  return false;
}

void Measurer::begin(Round round) {
  awaited_ = std::move(round);
  deadline_ = job_.now + kRoundTimeout;
  for (const int host : awaited_.hosts) measurements_.hosts.try_emplace(host);
  job_.send({awaited_.hosts.begin(), awaited_.hosts.end()}, wire::MeasureHost{});
  for (const auto& [from, to] : awaited_.links) {
    measurements_.links.try_emplace({from, to}, wire::LinkMeasured{.host = to, .error = "its test has not ended"});
    const wire::ProbeTarget target{to, addresses_[to].address, job_.hosts.reports[to].value().probe_port};
    job_.send({from}, wire::Probe{{target}, NetworkProber::kProbeTimeout.count(), true});
  }
}

void Measurer::record(int host, const wire::HostMeasured& measured) {
  require_figures({measured.flops_per_core});
  if (awaited_.hosts.erase(host) == 0) return;
  std::optional<wire::HostMeasured>& best = measurements_.hosts[host];
  if (!best || measured.flops_per_core > best->flops_per_core) best = measured;
}

void Measurer::record(int from, const wire::LinkMeasured& measured) {
  require_figures({measured.round_trip_seconds, measured.bytes_per_second});
  if (awaited_.links.erase({from, measured.host}) == 0) return;
  wire::LinkMeasured& best = measurements_.links[{from, measured.host}];
  if (!best.error.empty()) {
    best = measured;
  } else if (measured.error.empty()) {
    best.round_trip_seconds = std::min(best.round_trip_seconds, measured.round_trip_seconds);
    best.bytes_per_second = std::max(best.bytes_per_second, measured.bytes_per_second);
  }
}

}  // namespace hvdrun
