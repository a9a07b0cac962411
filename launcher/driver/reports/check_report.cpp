#include "launcher/driver/reports/check_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/text.hpp"
#include "launcher/driver/reports/measurement_report.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

struct Software {
  const char* title;
  const char* key;
  std::string wire::SoftwareVersions::*version;
};

constexpr std::array<Software, 3> kSoftware = {{{"Python", "python", &wire::SoftwareVersions::python},
                                                {"PyTorch", "torch", &wire::SoftwareVersions::torch},
                                                {"GPU driver", "gpu_driver", &wire::SoftwareVersions::gpu_driver}}};

/// Hosts whose version of something is not the most common one. In a tie, the first host's counts as that.
struct Difference {
  const Software* software;
  std::string version;
  std::vector<int> hosts;
  std::string usual_version;
  std::vector<int> usual_hosts;
};

std::vector<Difference> differences_in(const CheckReport& report) {
  std::vector<Difference> differences;
  for (const Software& software : kSoftware) {
    std::map<std::string, std::vector<int>> by_version;
    for (int host = 0; host < std::ssize(report.hosts); ++host) {
      if (const auto& own = report.hosts[host].report) by_version[own->software.*software.version].push_back(host);
    }
    const auto usual = std::ranges::max_element(
        by_version, {}, [](const auto& group) { return std::pair(group.second.size(), -group.second.front()); });
    for (const auto& [version, hosts] : by_version) {
      if (version != usual->first) differences.push_back({&software, version, hosts, usual->first, usual->second});
    }
  }
  return differences;
}

std::string shown_version(const std::string& version) { return version.empty() ? "none" : printable(version); }

std::string software_lines(const CheckReport& report, const Placement& placement) {
  std::string text;
  for (const Difference& odd : differences_in(report)) {
    text += fmt::format("  {}: {} is {}, but {} on {}\n", placement.labels(odd.hosts), odd.software->title,
                        odd.version.empty() ? "missing" : printable(odd.version),
                        odd.usual_version.empty() ? "missing" : printable(odd.usual_version),
                        odd.usual_hosts.size() == 1 ? placement.label(odd.usual_hosts.front())
                                                    : fmt::format("{} other hosts", odd.usual_hosts.size()));
  }
  return text.empty() ? "" : "\nThese hosts differ from the others:\n" + text;
}

int slots_of(const HostCheck& check, const Host& host) {
  return check.report && host.slot_count != SlotCount::listed ? check.report->slots : host.slots;
}

std::string check_json(const CheckReport& report, const Placement& placement) {
  Json hosts = Json::array();
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const Host& host = placement.hosts()[index];
    Json entry = {{"host", host.name}, {"slots", slots_of(check, host)}, {"ok", check.problem.empty()}};
    if (host.port) entry["port"] = *host.port;
    if (!check.problem.empty()) entry["error"] = check.problem;
    if (const auto& host_report = check.report) {
      entry.update({{"login", host_report->user},
                    {"agent_version", host_report->version},
                    {"folder", host_report->directory},
                    {"cores", host_report->usable_cores},
                    {"gpus", host_report->gpus},
                    {"interface", check.chosen.interface},
                    {"address", check.chosen.address},
                    {"mpi", host_report->mpi_error.empty()}});
      if (!host_report->mpi_error.empty()) entry["mpi_error"] = host_report->mpi_error;
      for (const Software& software : kSoftware) {
        const std::string& version = host_report->software.*software.version;
        entry[software.key] = version.empty() ? Json() : Json(version);
      }
      entry["differs_in"] = Json::array();
    }
    hosts.push_back(std::move(entry));
  }
  for (const Difference& odd : differences_in(report)) {
    for (const int host : odd.hosts) hosts[host]["differs_in"].push_back(odd.software->key);
  }
  Json paths = Json::array();
  for (const NetworkChoice::Path& path : report.broken_paths) {
    paths.push_back({{"from", placement.hosts()[path.from].name},
                     {"to", placement.hosts()[path.to].name},
                     {"address", path.address},
                     {"error", path.error}});
  }
  Json document = {{"hosts", hosts}, {"broken_paths", paths}};
  if (report.measurements) add_measurements(document, *report.measurements, report.findings, placement);
  return dump(document, 2) + "\n";
}

std::string check_table(const CheckReport& report, const Placement& placement) {
  std::vector<std::vector<std::string>> rows = {{"HOST", "LOGIN", "AGENT", "DIRECTORY", "SLOTS", "CORES", "GPUS",
                                                 "PYTHON", "TORCH", "DRIVER", "ADDRESS", "STATE"}};
  int answered = 0;
  std::string without_mpi;
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const std::string slots = std::to_string(slots_of(check, placement.hosts()[index]));
    const std::string state = check.problem.empty() ? "ok" : printable(check.problem, 1000);
    if (!check.report) {
      rows.push_back({placement.label(index), "-", "-", "-", slots, "-", "-", "-", "-", "-", "-", state});
      continue;
    }
    ++answered;
    const wire::HostReport& host_report = *check.report;
    if (!host_report.mpi_error.empty())
      without_mpi += fmt::format("  {}: {}\n", placement.label(index), printable(host_report.mpi_error, 1000));
    const InterfaceAddress& chosen = check.chosen;
    rows.push_back({placement.label(index), printable(host_report.user), printable(host_report.version),
                    printable(host_report.directory), slots, std::to_string(host_report.usable_cores),
                    std::to_string(host_report.gpus), shown_version(host_report.software.python),
                    shown_version(host_report.software.torch), shown_version(host_report.software.gpu_driver),
                    chosen.address.empty() ? "-" : printable(trim(chosen.address + " " + chosen.interface)), state});
  }
  std::string text = table(rows) + software_lines(report, placement);
  if (!without_mpi.empty()) text += "\nThese hosts cannot load MPI, so jobs with them default to Gloo:\n" + without_mpi;
  const auto has_no_address = [](const HostCheck& check) { return check.report && check.chosen.address.empty(); };
  if (!report.broken_paths.empty()) {
    text += fmt::format("\n{}:\n", counted(report.broken_paths.size(), "broken path"));
    for (const NetworkChoice::Path& path : report.broken_paths)
      text += "  " + describe_path(placement.hosts(), path) + "\n";
  } else if (answered > 1 && std::none_of(report.hosts.begin(), report.hosts.end(), has_no_address)) {
    text += fmt::format("\nEvery path between the {} hosts that answered works.\n", answered);
  }
  return report.measurements ? text + measurement_table(*report.measurements, report.findings, placement) : text;
}

}  // namespace

std::string check_report(const CheckReport& report, const Placement& placement, bool json) {
  return json ? check_json(report, placement) : check_table(report, placement);
}

}  // namespace hvdrun
