#include "launcher/driver/reports/check_report.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

std::string check_json(const CheckReport& report, const Placement& placement) {
  Json hosts = Json::array();
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const Host& host = placement.hosts()[index];
    Json entry = {{"host", host.name}, {"slots", host.slots}, {"ok", check.problem.empty()}};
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
    }
    hosts.push_back(std::move(entry));
  }
  Json paths = Json::array();
  for (const NetworkChoice::Path& path : report.broken_paths) {
    paths.push_back({{"from", placement.hosts()[path.from].name},
                     {"to", placement.hosts()[path.to].name},
                     {"address", path.address},
                     {"error", path.error}});
  }
  return dump({{"hosts", hosts}, {"broken_paths", paths}}, 2) + "\n";
}

std::string check_table(const CheckReport& report, const Placement& placement) {
  std::vector<std::vector<std::string>> rows = {
      {"HOST", "LOGIN", "AGENT", "DIRECTORY", "SLOTS", "CORES", "GPUS", "ADDRESS", "STATE"}};
  int answered = 0;
  std::string without_mpi;
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const std::string slots = std::to_string(placement.hosts()[index].slots);
    const std::string state = check.problem.empty() ? "ok" : printable(check.problem, 1000);
    if (!check.report) {
      rows.push_back({placement.label(index), "-", "-", "-", slots, "-", "-", "-", state});
      continue;
    }
    ++answered;
    const wire::HostReport& host_report = *check.report;
    if (!host_report.mpi_error.empty())
      without_mpi += fmt::format("  {}: {}\n", placement.label(index), printable(host_report.mpi_error, 1000));
    const InterfaceAddress& chosen = check.chosen;
    rows.push_back({placement.label(index), printable(host_report.user), printable(host_report.version),
                    printable(host_report.directory), slots, std::to_string(host_report.usable_cores),
                    std::to_string(host_report.gpus),
                    chosen.address.empty() ? "-" : printable(trim(chosen.address + " " + chosen.interface)), state});
  }
  std::string text = table(rows);
  if (!without_mpi.empty()) text += "\nThese hosts cannot load MPI, so jobs with them default to Gloo:\n" + without_mpi;
  const auto has_no_address = [](const HostCheck& check) { return check.report && check.chosen.address.empty(); };
  if (!report.broken_paths.empty()) {
    text += fmt::format("\n{}:\n", counted(report.broken_paths.size(), "broken path"));
    for (const NetworkChoice::Path& path : report.broken_paths)
      text += "  " + describe_path(placement.hosts(), path) + "\n";
  } else if (answered > 1 && std::none_of(report.hosts.begin(), report.hosts.end(), has_no_address)) {
    text += fmt::format("\nEvery path between the {} hosts that answered works.\n", answered);
  }
  return text;
}

}  // namespace

std::string check_report(const CheckReport& report, const Placement& placement, bool json) {
  return json ? check_json(report, placement) : check_table(report, placement);
}

}  // namespace hvdrun
