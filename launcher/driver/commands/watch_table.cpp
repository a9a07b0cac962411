#include "launcher/driver/commands/watch_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "common/text.hpp"
#include "launcher/driver/commands/outliers.hpp"
#include "launcher/history/figure_text.hpp"

namespace hvdrun {
namespace {

/// The ranks that share a row.
struct RankGroup {
  std::vector<int> ranks;
  std::string note;
};
using RankGroups = std::vector<RankGroup>;
using Figures = std::vector<double>;

std::string mean_percent(const Figures& values) {
  if (values.empty()) return "-";
  return fmt::format("{:.0f}%", std::reduce(values.begin(), values.end()) / static_cast<double>(values.size()));
}

std::string largest(const Figures& values, std::string (*text)(double)) {
  return values.empty() ? "-" : text(std::ranges::max(values));
}

std::string step_range(const Figures& steps) {
  if (steps.empty()) return "-";
  const auto [min, max] = std::ranges::minmax(steps);
  return min == max ? fmt::format("{:.0f}", min) : fmt::format("{:.0f}-{:.0f}", min, max);
}

/// Hosts differ before their domain, and mostly at the end of that part.
std::string short_host_name(std::string_view host, std::size_t width) {
  if (host.size() > width) host = host.substr(0, host.find('.'));
  if (host.size() <= width) return printable(host);
  const std::size_t start = width / 4;
  return printable(fmt::format("{}...{}", host.substr(0, start), host.substr(host.size() - (width - start - 3))));
}

std::string hosts_cell(const JobStatus& job, const RankGroup& group, int columns) {
  std::set<std::string_view> hosts;
  for (const int rank : group.ranks) hosts.insert(job.ranks[rank].host);
  const std::string first = short_host_name(job.ranks[group.ranks.front()].host, columns < 100 ? 16 : 24);
  return hosts.size() > 1 ? fmt::format("{} +{}", first, hosts.size() - 1) : first;
}

std::string ranks_cell(const RankGroup& group) {
  constexpr std::size_t kMaxWidth = 15;
  const std::string ranges = number_ranges(group.ranks);
  return ranges.size() <= kMaxWidth ? ranges : counted(group.ranks.size(), "rank");
}

/// The note, and what most of the ranks that wait are in.
std::string waits_cell(const JobStatus& job, const RankGroup& group) {
  std::map<std::string, std::pair<std::size_t, double>> waits;
  for (const int number : group.ranks) {
    const JobStatus::Rank& rank = job.ranks[number];
    if (rank.waits_in.empty()) continue;
    auto& [count, seconds] = waits[rank.waits_in];
    ++count;
    seconds = std::max(seconds, rank.waited_seconds);
  }
  const auto most = std::ranges::max_element(waits, {}, [](const auto& wait) { return wait.second; });
  if (most == waits.end()) return group.note.empty() ? "-" : "! " + group.note;
  const auto [count, seconds] = most->second;
  return fmt::format("{}{}{}", group.note.empty() ? "" : "! " + group.note + "; ", wait_text(most->first, seconds),
                     count < group.ranks.size() ? fmt::format(" ({} of {})", count, group.ranks.size()) : "");
}

std::vector<std::string> group_row(const JobStatus& job, const RankGroup& group, int columns) {
  using Rank = JobStatus::Rank;
  const auto of_ranks = [&](std::optional<double> Rank::*figure) {
    Figures values;
    for (const int rank : group.ranks) {
      if (const std::optional<double>& value = job.ranks[rank].*figure) values.push_back(*value);
    }
    return values;
  };
  const auto of_gpus = [&](std::optional<double> JobStatus::Gpu::*figure) {
    Figures values;
    for (const int rank : group.ranks) {
      for (const JobStatus::Gpu& gpu : job.gpus_of(job.ranks[rank])) {
        if (const std::optional<double>& value = gpu.*figure) values.push_back(*value);
      }
    }
    return values;
  };
  std::vector<std::string> row = {hosts_cell(job, group, columns),
                                  ranks_cell(group),
                                  step_range(of_ranks(&Rank::step)),
                                  largest(of_ranks(&Rank::step_seconds), time_span_text),
                                  mean_percent(of_ranks(&Rank::cpu_percent)),
                                  largest(of_ranks(&Rank::memory_bytes), memory_text)};
  if (!job.gpus.empty()) {
    row.push_back(mean_percent(of_gpus(&JobStatus::Gpu::percent)));
    row.push_back(largest(of_gpus(&JobStatus::Gpu::memory_bytes), memory_text));
  }
  row.push_back(waits_cell(job, group));
  return row;
}

void merge_into(RankGroup& group, const RankGroup& more) {
  group.ranks.insert(group.ranks.end(), more.ranks.begin(), more.ranks.end());
}

/// A host's ranks with the same trouble share a row. So do all for which there is no room.
RankGroups outlier_groups(const JobStatus& job, const std::vector<Outlier>& outliers, std::size_t room) {
  RankGroups groups;
  const Outlier* previous = nullptr;
  for (const Outlier& outlier : outliers) {
    const bool is_alike = previous != nullptr && previous->severity == outlier.severity &&
                          job.ranks[previous->rank].host == job.ranks[outlier.rank].host;
    if (!is_alike && groups.size() == room) groups.back().note = "further outliers";
    if (!is_alike && groups.size() < room) groups.push_back({{}, outlier.note});
    groups.back().ranks.push_back(outlier.rank);
    previous = &outlier;
  }
  for (RankGroup& group : groups) std::ranges::sort(group.ranks);
  return groups;
}

RankGroups folded_groups(const JobStatus& job, const std::vector<int>& ranks, std::size_t room) {
  RankGroups hosts;
  for (const int rank : ranks) {
    const bool folds =
        ranks.size() > room && !hosts.empty() && job.ranks[hosts.back().ranks.back()].host == job.ranks[rank].host;
    if (!folds) hosts.emplace_back();
    hosts.back().ranks.push_back(rank);
  }
  const std::size_t hosts_per_row = (hosts.size() + room - 1) / room;
  RankGroups groups;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    if (host % hosts_per_row == 0) groups.emplace_back();
    merge_into(groups.back(), hosts[host]);
  }
  return groups;
}

using WatchRows = std::vector<std::vector<std::string>>;

/// The heading, and at most `room` more.
WatchRows watch_rows(const JobStatus& job, const std::vector<Outlier>& outliers, std::size_t room, int columns) {
  std::vector<int> others(job.ranks.size());
  std::iota(others.begin(), others.end(), 0);
  for (const Outlier& outlier : outliers) others[outlier.rank] = -1;
  std::erase(others, -1);

  RankGroups groups = outlier_groups(job, outliers, room - std::min(others.size(), std::max<std::size_t>(room / 3, 1)));
  if (!others.empty()) std::ranges::move(folded_groups(job, others, room - groups.size()), std::back_inserter(groups));

  WatchRows rows = {{"HOST", "RANKS", "STEP", "STEP TIME", "CPU", "MEMORY"}};
  if (!job.gpus.empty()) rows.front().insert(rows.front().end(), {"GPU", "GPU MEMORY"});
  rows.front().emplace_back("WAITS IN");
  for (const RankGroup& group : groups) rows.push_back(group_row(job, group, columns));
  return rows;
}

/// With each row's last cell on a line of its own, unless it is empty.
std::string narrow_table(WatchRows rows) {
  std::vector<std::string> waits;
  for (std::vector<std::string>& row : rows) {
    waits.push_back(std::move(row.back()));
    row.pop_back();
  }
  const std::string figures = table(rows);
  const std::vector<std::string_view> lines = split(figures, '\n');
  std::string text;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    text += fmt::format("{}\n", lines[i]);
    if (i > 0 && waits[i] != "-") text += fmt::format("  {}{}\n", waits[i].starts_with('!') ? "" : "in ", waits[i]);
  }
  return text;
}

}  // namespace

std::string watch_table(const JobStatus& job, int lines, int columns) {
  constexpr int kHeaderLines = 3;
  constexpr std::size_t kMinWaitsWidth = 24;
  const std::size_t room = std::max(lines, 8) - kHeaderLines;
  const std::vector<Outlier> outliers = find_outliers(job);
  std::string body = table(watch_rows(job, outliers, room, columns));
  if (body.find("WAITS IN") + kMinWaitsWidth > static_cast<std::size_t>(columns))
    body = narrow_table(watch_rows(job, outliers, room / 2, columns));
  std::set<std::string_view> hosts;
  for (const JobStatus::Rank& rank : job.ranks) hosts.insert(rank.host);
  return fmt::format("{}\n{} on {}, {}{}\n{}", job.title, counted(job.ranks.size(), "rank"),
                     counted(hosts.size(), "host"), counted(outliers.size(), "outlier"),
                     job.shortage.empty() ? "" : "; waiting: " + job.shortage, body);
}

}  // namespace hvdrun
