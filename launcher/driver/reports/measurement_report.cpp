#include "launcher/driver/reports/measurement_report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/driver/reports/gpu_json.hpp"

namespace hvdrun {
namespace {

/// Of one host's links.
struct LinkFigures {
  std::vector<double> sending;
  std::vector<double> receiving;
  std::vector<double> round_trips;
};

std::string median_cell(std::vector<double> values, const std::function<std::string(double)>& text_of) {
  std::ranges::sort(values);
  return values.empty() ? "-" : text_of(values[values.size() / 2]);
}

std::string gpu_cell(const std::vector<wire::GpuStatus>& gpus) {
  if (gpus.empty()) return "-";
  std::string text = fmt::format("{} x {}", gpus.size(), printable(gpus.front().name));
  if (const auto hottest = std::ranges::max(gpus, {}, &wire::GpuStatus::celsius).celsius)
    text += fmt::format(", up to {} C", *hottest);
  const auto in_use = std::ranges::count_if(gpus, [](const wire::GpuStatus& gpu) { return !gpu.pids.empty(); });
  return in_use == 0 ? text : fmt::format("{}, {} in use", text, in_use);
}

}  // namespace

std::string measurement_table(const Measurements& measurements, const std::vector<Finding>& findings,
                              const Placement& placement) {
  std::map<int, LinkFigures> links;
  for (const auto& [link, figures] : measurements.links) {
    if (!figures.error.empty()) continue;
    links[link.first].sending.push_back(figures.bytes_per_second);
    links[link.first].round_trips.push_back(figures.round_trip_seconds);
    links[link.second].receiving.push_back(figures.bytes_per_second);
  }
  std::vector<std::vector<std::string>> rows = {{"HOST", "GFLOP/S A CORE", "SENDS", "RECEIVES", "ROUND TRIP", "GPUS"}};
  for (const auto& [host, own] : measurements.hosts) {
    rows.push_back(
        {placement.label(host), own ? fmt::format("{:.1f}", own->flops_per_core / 1e9) : "-",
         median_cell(links[host].sending, bit_rate), median_cell(links[host].receiving, bit_rate),
         median_cell(links[host].round_trips, [](double seconds) { return fmt::format("{:.3f} ms", seconds * 1e3); }),
         own ? gpu_cell(own->gpus) : "-"});
  }
  std::string text = "\n" + table(rows);
  if (findings.empty()) return text + "\nNo host, link or GPU stands out.\n";
  text += fmt::format("\n{}:\n", counted(findings.size(), "finding"));
  for (const Finding& finding : findings) text += "  " + finding.text + "\n";
  return text;
}

void add_measurements(Json& document, const Measurements& measurements, const std::vector<Finding>& findings,
                      const Placement& placement) {
  const auto name_of_host = [&](int host) { return placement.hosts()[host].name; };
  for (const auto& [host, own] : measurements.hosts) {
    if (!own) continue;
    Json& entry = document["hosts"][host];
    entry["flops_per_core"] = own->flops_per_core;
    entry["gpu_status"] = Json::array();
    for (const wire::GpuStatus& gpu : own->gpus) entry["gpu_status"].push_back(gpu_status(name_of_host(host), gpu));
  }
  document["links"] = Json::array();
  for (const auto& [link, figures] : measurements.links) {
    Json entry = {{"from", name_of_host(link.first)}, {"to", name_of_host(link.second)}};
    entry.update(figures.error.empty() ? Json{{"round_trip_seconds", figures.round_trip_seconds},
                                              {"bytes_per_second", figures.bytes_per_second}}
                                       : Json{{"error", figures.error}});
    document["links"].push_back(std::move(entry));
  }
  document["findings"] = Json::array();
  for (const Finding& finding : findings) {
    std::vector<std::string> hosts(finding.hosts.size());
    std::ranges::transform(finding.hosts, hosts.begin(), name_of_host);
    document["findings"].push_back({{"kind", finding.kind}, {"hosts", hosts}, {"message", finding.text}});
  }
}

}  // namespace hvdrun
