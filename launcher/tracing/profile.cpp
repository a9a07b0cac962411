#include "launcher/tracing/profile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "common/text.hpp"
#include "launcher/supervisor/stalls/stragglers.hpp"

namespace hvdrun {
namespace {

using protocol::SpanRole;

constexpr std::size_t kMaxRowsShown = 200;
constexpr std::size_t kMaxOperatorsShown = 20;

double seconds_of(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

std::string time_text(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.2f} ms", seconds * 1e3);
  return seconds >= 1e-6 ? fmt::format("{:.2f} us", seconds * 1e6) : fmt::format("{:.0f} ns", seconds * 1e9);
}

std::string mean_text(double seconds, double count) { return count > 0 ? time_text(seconds / count) : "-"; }
double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }
std::string percent_text(double part, double whole) { return fmt::format("{:.1f}%", 100 * ratio(part, whole)); }

/// Counts and times come from the workers, so they can be anything.
std::int64_t whole_count(double count) { return static_cast<std::int64_t>(std::clamp(count, 0.0, 0x1p62)); }

void add_up(protocol::Tally& sum, const protocol::Tally& more) {
  __builtin_add_overflow(sum.calls, more.calls, &sum.calls);
  __builtin_add_overflow(sum.time, more.time, &sum.time);
  __builtin_add_overflow(sum.transfer, more.transfer, &sum.transfer);
}

}  // namespace

void Profile::RankSums::add(const protocol::Totals& totals) {
  recorded += seconds_of(totals.last) - seconds_of(totals.first);
  reading += seconds_of(totals.reading);
  waiting += seconds_of(totals.waiting);
  steps += static_cast<double>(totals.steps);
  samples += static_cast<double>(totals.samples);
  forward += seconds_of(totals.forward);
  backward += seconds_of(totals.backward);
  optimizer += seconds_of(totals.optimizer);
  operator_steps += static_cast<double>(totals.operator_steps);
}

void Profile::add(const std::string& host, const wire::TraceChunk& chunk) {
  Source& source = sources_[{chunk.worker, chunk.session}];
  source.host = host;
  source.is_from_hook = chunk.is_from_hook;
  for (const protocol::SpanName& name : chunk.new_names) {
    source.names.push_back(&names_.try_emplace({name.role, name.kind, name.text}).first->first);
  }
  // Totals count only together with their tallies, so that the shares agree.
  if (chunk.tallies.empty() || chunk.tallies.size() > source.names.size()) return;
  source.tallies = chunk.tallies;
  source.totals = chunk.totals;
  if (!chunk.is_last) return;
  for (std::size_t name = 0; name < source.tallies.size(); ++name)
    add_up(names_.at(*source.names[name]), source.tallies[name]);
  source = {.host = host, .totals = chunk.totals, .is_from_hook = chunk.is_from_hook};
}

bool Profile::counts_hook_of(int worker) const {
  std::array<bool, 2> has_records{};
  std::array<bool, 2> has_steps{};
  for (auto next = sources_.lower_bound({worker, 0}); next != sources_.end() && next->first.first == worker; ++next) {
    const Source& source = next->second;
    has_records.at(source.is_from_hook ? 1 : 0) |= source.totals.first != 0;
    has_steps.at(source.is_from_hook ? 1 : 0) |= source.totals.steps != 0;
  }
  return !has_records[0] || (has_steps[1] && !has_steps[0]);
}

ProfileReport Profile::report(int size) const {
  Ranks ranks;
  RankSums all;
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  std::int64_t last = 0;
  for (const auto& [key, source] : sources_) {
    if (source.totals.first == 0 || source.is_from_hook != counts_hook_of(key.first)) continue;
    ranks[{source.totals.rank, source.host}].add(source.totals);
    all.add(source.totals);
    first = std::min(first, source.totals.first);
    last = std::max(last, source.totals.last);
  }
  if (ranks.empty()) return {"there is no profile, since no rank recorded anything through libhvd or the Python hook"};

  const double seconds = seconds_of(last) - seconds_of(first);
  double max_steps = 0;
  for (const auto& [place, sums] : ranks) max_steps = std::max(max_steps, sums.steps);
  ProfileReport report{
      fmt::format("profile of {}: {}, {:.0f} steps", counted(size, "rank"), time_text(seconds), max_steps)};
  if (all.samples > 0)
    report.text += fmt::format(", {:.0f} samples, {:.1f} samples/s", all.samples, ratio(all.samples, seconds));
  report.text += '\n';
  report.records.push_back({"profile",
                            {{"ranks", size},
                             {"seconds", seconds},
                             {"steps", whole_count(max_steps)},
                             {"samples", whole_count(all.samples)},
                             {"samples_per_second", ratio(all.samples, seconds)},
                             {"reading", ratio(all.reading, all.recorded)},
                             {"computing", ratio(all.computing(), all.recorded)},
                             {"waiting", ratio(all.waiting, all.recorded)}}});
  add_rows(all, report);
  add_operators(all, report);
  if (all.phases() > 0) add_phases(ranks, report);
  report.text += fmt::format("reading {}, computing {}, waiting for peers {}", percent_text(all.reading, all.recorded),
                             percent_text(all.computing(), all.recorded), percent_text(all.waiting, all.recorded));
  add_ranks(ranks, report);
  return report;
}

Profile::Entries Profile::entries(bool of_operators) const {
  std::map<NameKey, protocol::Tally> sums = names_;
  for (const auto& [key, source] : sources_) {
    for (std::size_t name = 0; name < source.tallies.size(); ++name)
      add_up(sums.at(*source.names[name]), source.tallies[name]);
  }
  Entries found(sums.begin(), sums.end());
  std::erase_if(found, [&](const auto& entry) {
    const auto is_in_name = [&](const std::string& word) {
      return std::get<2>(entry.first).find(word) != std::string::npos;
    };
    const bool is_operator = std::get<0>(entry.first) == SpanRole::torch_operator;
    return entry.second.calls == 0 || is_operator != of_operators || std::ranges::any_of(skipped_words_, is_in_name);
  });
  std::ranges::stable_sort(found, std::greater(),
                           [](const auto& entry) { return std::max(entry.second.time, entry.second.transfer); });
  return found;
}

void Profile::add_rows(const RankSums& all, ProfileReport& report) const {
  const Entries entries = this->entries(false);
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "KIND", "CALLS", "TOTAL", "PER STEP", "PER SAMPLE", "SHARE", "TRANSFER"}};
  for (const auto& [key, tally] : entries) {
    const auto& [role, collective, name] = key;
    const std::string kind = role == SpanRole::collective ? collective
                             : role == SpanRole::reading  ? "reading"
                             : role == SpanRole::wait     ? "wait"
                                                          : "section";
    const double total = seconds_of(tally.time);
    report.records.push_back({"profile_entry",
                              {{"name", name},
                               {"kind", kind},
                               {"calls", static_cast<std::int64_t>(tally.calls)},
                               {"seconds", total},
                               {"seconds_per_step", ratio(total, all.steps)},
                               {"seconds_per_sample", ratio(total, all.samples)},
                               {"share", ratio(total, all.recorded)},
                               {"transfer_seconds", seconds_of(tally.transfer)}}});
    if (rows.size() > kMaxRowsShown) continue;
    rows.push_back({name.empty() ? "(unnamed)" : printable(name, 1024), printable(kind), std::to_string(tally.calls),
                    time_text(total), mean_text(total, all.steps), mean_text(total, all.samples),
                    percent_text(total, all.recorded),
                    role == SpanRole::collective ? time_text(seconds_of(tally.transfer)) : "-"});
  }
  if (rows.size() > 1) report.text += table(rows);
  if (entries.size() > kMaxRowsShown)
    report.text += fmt::format("and {} shorter ones, which --events lists\n", entries.size() - kMaxRowsShown);
}

void Profile::add_operators(const RankSums& all, ProfileReport& report) const {
  const Entries operators = entries(true);
  double sum = 0;
  for (const auto& [key, tally] : operators) sum += seconds_of(tally.time);
  std::vector<std::vector<std::string>> rows = {{"OPERATOR", "CALLS", "TOTAL", "PER STEP", "SHARE"}};
  for (const auto& [key, tally] : operators) {
    const double total = seconds_of(tally.time);
    report.records.push_back({"profile_operator",
                              {{"name", std::get<2>(key)},
                               {"calls", static_cast<std::int64_t>(tally.calls)},
                               {"seconds", total},
                               {"seconds_per_step", ratio(total, all.operator_steps)},
                               {"share", ratio(total, sum)}}});
    if (rows.size() > kMaxOperatorsShown) continue;
    rows.push_back({printable(std::get<2>(key), 70), std::to_string(tally.calls), time_text(total),
                    mean_text(total, all.operator_steps), percent_text(total, sum)});
  }
  if (rows.size() > 1) report.text += table(rows);
}

void Profile::add_phases(const Ranks& ranks, ProfileReport& report) {
  std::vector<std::vector<std::string>> rows = {
      {"RANK", "HOST", "STEPS", "READING", "FORWARD", "BACKWARD", "OPTIMIZER", "WAITING", "OTHER", "SAMPLES/S"}};
  for (const auto& [place, sums] : ranks) {
    if (rows.size() > kMaxRowsShown) break;
    rows.push_back({std::to_string(place.first), place.second, fmt::format("{:.0f}", sums.steps),
                    time_text(sums.reading), time_text(sums.forward), time_text(sums.backward),
                    time_text(sums.optimizer), time_text(sums.waiting),
                    time_text(std::max(sums.computing() - sums.phases(), 0.0)),
                    sums.samples > 0 ? fmt::format("{:.1f}", ratio(sums.samples, sums.recorded)) : "-"});
  }
  report.text += table(rows);
  if (ranks.size() > kMaxRowsShown)
    report.text += fmt::format("and {} further ranks, which --events lists\n", ranks.size() - kMaxRowsShown);
}

/// A straggler holds the others up. The slowest rank need not, if it has been given fewer samples.
void Profile::add_ranks(const Ranks& ranks, ProfileReport& report) {
  const bool by_step = std::ranges::all_of(ranks, [](const auto& rank) { return rank.second.steps > 0; });
  const bool by_sample = std::ranges::all_of(ranks, [](const auto& rank) { return rank.second.samples > 0; });
  const auto per_step = [&](const RankSums& sums, double seconds) { return by_step ? seconds / sums.steps : seconds; };
  const auto slowness = [&](const auto& rank) {
    return by_sample ? rank.second.busy() / rank.second.samples : per_step(rank.second, rank.second.busy());
  };
  std::vector<double> busy;
  for (const auto& [place, sums] : ranks) busy.push_back(per_step(sums, sums.busy()));
  const double median = lower_median(busy);
  const auto slowest = std::ranges::max_element(ranks, {}, slowness);
  const char* unit = by_step ? " a step" : "";
  report.text += fmt::format("\nslowest: rank {} on {}, busy for {}{}", slowest->first.first, slowest->first.second,
                             time_text(slowness(*slowest)), by_sample ? " a sample" : unit);
  if (std::ranges::any_of(ranks, [&](const auto& rank) { return rank.second.steps > slowest->second.steps + 1; })) {
    report.text += fmt::format(", in the {:.0f} steps that it took part in", slowest->second.steps);
  }
  for (const auto& [place, sums] : ranks) {
    const bool straggles = is_straggler(per_step(sums, sums.busy()), median, per_step(sums, sums.recorded));
    report.records.push_back({"profile_rank",
                              {{"rank", place.first},
                               {"host", place.second},
                               {"steps", whole_count(sums.steps)},
                               {"samples", whole_count(sums.samples)},
                               {"reading_seconds", sums.reading},
                               {"computing_seconds", sums.computing()},
                               {"waiting_seconds", sums.waiting},
                               {"forward_seconds", sums.forward},
                               {"backward_seconds", sums.backward},
                               {"optimizer_seconds", sums.optimizer},
                               {"samples_per_second", ratio(sums.samples, sums.recorded)},
                               {"slowest", place == slowest->first},
                               {"straggler", straggles}}});
    if (!straggles) continue;
    report.text += fmt::format("\nstraggler: rank {} on {} is busy for {}{}, and the median rank for {}", place.first,
                               place.second, time_text(per_step(sums, sums.busy())), unit, time_text(median));
  }
}

}  // namespace hvdrun
