#include "launcher/driver/plan_reports.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

std::string controller_name(const Settings& settings) {
  return settings.controller == wire::Controller::gloo ? "gloo" : "mpi";
}

/// The members that say where a rank runs, without the braces.
std::string host_members(const Host& host) {
  Json members = {{"host", host.name}};
  if (!host.user.empty()) members["user"] = host.user;
  if (host.port) members["port"] = *host.port;
  if (!host.address.empty()) members["address"] = host.address;
  if (!host.wdir.empty()) members["wdir"] = host.wdir;
  const std::string text = dump(members);
  return text.substr(1, text.size() - 2);
}

std::string gpu_member(const JobPlan& plan, const RankPlace& place) {
  const Host& host = plan.placement.hosts()[place.host];
  return plan.chooses_gpus(host) ? fmt::format(",\"gpu\":{}", plan.gpu_of(host, place.local_rank)) : "";
}

/// The ranks are written one by one: a document of a million objects would take seconds to build.
std::string dry_run_json(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over) {
  fmt::memory_buffer text;
  const auto out = fmt::appender(text);
  fmt::format_to(out, "{{\"ranks\":[");
  std::string host;
  int rank = 0;
  for (const RankPlace& place : rank_places(plan.placement.ranks_per_host())) {
    if (place.local_rank == 0) host = host_members(plan.placement.hosts()[place.host]);
    fmt::format_to(
        out,
        FMT_COMPILE("{}\n{{\"rank\":{},{},\"local_rank\":{},\"local_size\":{},\"cross_rank\":{},\"cross_size\":{}{}}}"),
        rank > 0 ? "," : "", rank, host, place.local_rank, place.local_size, place.cross_rank, place.cross_size,
        gpu_member(plan, place));
    ++rank;
  }
  Json rest = {{"env", settings.assigned},
               {"command", settings.command},
               {"wdir", plan.folder},
               {"controller", controller_name(settings)},
               {"start_timeout", settings.start_timeout}};
  if (hand_over) rest["handed_to"] = hand_over->command;
  fmt::format_to(out, "\n],{}\n", dump(rest).substr(1));
  return fmt::to_string(text);
}

std::string host_settings(const JobPlan& plan, const Host& host) {
  std::vector<std::string> words;
  if (!host.user.empty()) words.push_back("user=" + host.user);
  if (host.port) words.push_back(fmt::format("port={}", *host.port));
  if (plan.chooses_gpus(host)) {
    std::vector<int> gpus(host.slots);
    for (int slot = 0; slot < host.slots; ++slot) gpus[slot] = plan.gpu_of(host, slot);
    words.push_back(fmt::format("gpus={}", fmt::join(gpus, ",")));
  }
  if (!host.address.empty()) words.push_back("address=" + host.address);
  if (!host.wdir.empty()) words.push_back("wdir=" + printable(shell_word(host.wdir)));
  return join(words, " ");
}

std::string dry_run_table(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over) {
  const Placement& placement = plan.placement;
  std::vector<std::vector<std::string>> rows = {{"HOST", "SLOTS", "RANKS"}};
  for (const int index : placement.all_hosts()) {
    const Host& host = placement.hosts()[index];
    rows.push_back({host.name, std::to_string(host.slots), placement.rank_range(index)});
    if (std::string extra = host_settings(plan, host); !extra.empty()) rows.back().push_back(std::move(extra));
  }
  std::string text = fmt::format("{} on {}\n\n{}\n", counted(placement.rank_count(), "rank"),
                                 counted(placement.host_count(), "host"), table(rows));
  rows = {{"controller", controller_name(settings)},
          {"GPU", "the local rank, where no gpus= is shown"},
          {"folder", printable(plan.folder, 4096)},
          {"start timeout", fmt::format("{} s", settings.start_timeout)}};
  if (!settings.command.empty()) rows.push_back({"command", printable(shell_line(settings.command), 4096)});
  for (const auto& [name, value] : settings.assigned) {
    rows.push_back({"variable", printable(fmt::format("{}={}", name, shell_word(value)))});
  }
  if (!hand_over) return text + table(rows);
  return fmt::format("{}{}\n{}\n{}", text, table(rows), shell_line(hand_over->command),
                     hand_over->rank_file.empty() ? "" : fmt::format("\n{}:\n{}", kRankFileWord, hand_over->rank_file));
}

std::string check_json(const CheckReport& report, const Placement& placement) {
  Json hosts = Json::array();
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const Host& host = placement.hosts()[index];
    Json entry = {{"host", host.name}, {"slots", host.slots}, {"ok", check.problem.empty()}};
    if (host.port) entry["port"] = *host.port;
    if (!check.problem.empty()) entry["error"] = check.problem;
    if (const auto& facts = check.report) {
      entry.update({{"login", facts->user},
                    {"agent_version", facts->version},
                    {"folder", facts->folder},
                    {"cores", facts->usable_cores},
                    {"gpus", facts->gpus},
                    {"interface", check.chosen.interface},
                    {"address", check.chosen.address}});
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
      {"HOST", "LOGIN", "AGENT", "FOLDER", "SLOTS", "CORES", "GPUS", "ADDRESS", "STATE"}};
  int answered = 0;
  for (const int index : placement.all_hosts()) {
    const HostCheck& check = report.hosts[index];
    const std::string slots = std::to_string(placement.hosts()[index].slots);
    const std::string state = check.problem.empty() ? "ok" : printable(check.problem, 1000);
    if (!check.report) {
      rows.push_back({placement.label(index), "-", "-", "-", slots, "-", "-", "-", state});
      continue;
    }
    ++answered;
    const wire::HostReport& facts = *check.report;
    const InterfaceAddress& chosen = check.chosen;
    rows.push_back({placement.label(index), printable(facts.user), printable(facts.version), printable(facts.folder),
                    slots, std::to_string(facts.usable_cores), std::to_string(facts.gpus),
                    chosen.address.empty() ? "-" : printable(trim(chosen.address + " " + chosen.interface)), state});
  }
  std::string text = table(rows);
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

std::string dry_run_report(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over) {
  return settings.json ? dry_run_json(settings, plan, hand_over) : dry_run_table(settings, plan, hand_over);
}

std::string check_report(const CheckReport& report, const Placement& placement, bool json) {
  return json ? check_json(report, placement) : check_table(report, placement);
}

}  // namespace hvdrun
