#include "launcher/driver/reports/dry_run_report.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

/// A dry run asks no host, so it cannot tell whether all have MPI.
bool may_fall_back(const Settings& settings) {
  return settings.controller == wire::Controller::automatic && settings.launcher == Launcher::hvdrun;
}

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
  if (host.slot_count != SlotCount::listed) members["slots_from"] = name_of(host.slot_count);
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
               {"wdir", plan.directory},
               {"controller", controller_name(settings)},
               {"start_timeout", settings.start_timeout}};
  if (settings.sync_limit) rest["sync"] = true;
  if (may_fall_back(settings)) rest["fallback_controller"] = "gloo";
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
  if (host.slot_count != SlotCount::listed)
    words.push_back(fmt::format("(the host counts its slots: {})", name_of(host.slot_count)));
  if (!host.address.empty()) words.push_back("address=" + host.address);
  if (!host.wdir.empty()) words.push_back("wdir=" + printable(shell_word(host.wdir)));
  return join(words, " ");
}

std::string dry_run_table(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over) {
  const std::string text = placement_table(plan) + "\n";
  const std::string controller =
      may_fall_back(settings) ? "mpi, or gloo if a host lacks MPI" : controller_name(settings);
  std::vector<std::vector<std::string>> rows = {{"controller", controller},
                                                {"GPU", "the local rank, where no gpus= is shown"},
                                                {"directory", printable(plan.directory, 4096)},
                                                {"start timeout", fmt::format("{} s", settings.start_timeout)}};
  if (settings.sync_limit) rows.push_back({"sync", "the current directory, to each host that does not see it"});
  if (!settings.command.empty()) rows.push_back({"command", printable(shell_line(settings.command), 4096)});
  for (const auto& [name, value] : settings.assigned) {
    rows.push_back({"variable", printable(fmt::format("{}={}", name, shell_word(value)))});
  }
  if (!hand_over) return text + table(rows);
  return fmt::format("{}{}\n{}\n{}", text, table(rows), shell_line(hand_over->command),
                     hand_over->rank_file.empty() ? "" : fmt::format("\n{}:\n{}", kRankFileWord, hand_over->rank_file));
}

}  // namespace

std::string placement_table(const JobPlan& plan) {
  const Placement& placement = plan.placement;
  std::vector<std::vector<std::string>> rows = {{"HOST", "SLOTS", "RANKS"}};
  for (const int index : placement.all_hosts()) {
    const Host& host = placement.hosts()[index];
    rows.push_back({host.name, std::to_string(host.slots), placement.rank_range(index)});
    if (std::string extra = host_settings(plan, host); !extra.empty()) rows.back().push_back(std::move(extra));
  }
  return fmt::format("{}{} on {}\n\n{}", plan.unsized_recovery ? "at least " : "",
                     counted(placement.rank_count(), "rank"), counted(placement.host_count(), "host"), table(rows));
}

std::string dry_run_report(const Settings& settings, const JobPlan& plan, const std::optional<HandOver>& hand_over) {
  return settings.json ? dry_run_json(settings, plan, hand_over) : dry_run_table(settings, plan, hand_over);
}

}  // namespace hvdrun
