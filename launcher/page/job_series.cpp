#include "launcher/page/job_series.hpp"

#include <array>
#include <cmath>
#include <set>

#include "launcher/page/json_lines.hpp"

namespace hvdrun {
namespace {

/// In all charts together. A point has two for each rank, and up to three for each host.
constexpr std::size_t kMaxFigures = 350'000;
constexpr std::size_t kMaxPoints = 600;

std::size_t point_count(const JobEvents& events) {
  std::size_t ranks = 1;
  std::set<std::string_view> hosts;
  for (const auto& [number, generation] : events.generations) {
    ranks = std::max<std::size_t>(ranks, generation.hosts.rank_count());
    hosts.insert(generation.hosts.names().begin(), generation.hosts.names().end());
  }
  return std::clamp<std::size_t>(kMaxFigures / (2 * ranks + 3 * hosts.size()), 2, kMaxPoints);
}

std::vector<wire::StepInterval> steps_in(const nlohmann::json& row, int ranks) {
  std::vector<wire::StepInterval> steps;
  if (!row.contains("steps")) return steps;
  const std::array lists = {&row.at("steps"), &row.at("seconds"), &row.at("busy"), &row.at("waiting")};
  for (int rank = 0; rank < ranks; ++rank) {
    const auto figure = [&](std::size_t list) {
      const nlohmann::json& value = lists.at(list)->at(rank);
      return value.is_null() ? 0 : bounded_number(value, 1e12);
    };
    steps.push_back({static_cast<std::uint64_t>(figure(0)), figure(1), figure(2), figure(3)});
  }
  return steps;
}

class SeriesReader {
 public:
  SeriesReader(const Record& record, const JobEvents& events)
      : events_(events),
        started_(record.summary.started),
        length_(record.seconds()),
        point_seconds_(length_ / static_cast<double>(point_count(events))) {}

  void add(const nlohmann::json& row) {
    const auto found = events_.generations.find(static_cast<int>(bounded_number(row.at("generation"), 1e9)));
    if (found == events_.generations.end()) return;
    const RankHosts& hosts = found->second.hosts;
    const std::vector<wire::StepInterval> steps = steps_in(row, hosts.rank_count());
    if (hosts_ != nullptr && hosts != *hosts_) end_placement();
    hosts_ = &hosts;
    JobSeries::Point& point = point_at(row.at("time").get<double>() - started_);
    add_steps(steps, point);
    for (int host = 0; host < hosts.host_count(); ++host) {
      const auto figure = [&](const char* name) {
        return row.contains(name) && !row.at(name).at(host).is_null() ? bounded_number(row.at(name).at(host), 1e8)
                                                                      : NAN;
      };
      auto& sums = point.hosts.try_emplace(hosts.names()[host], JobSeries::Point::Host{NAN, NAN, 0, 0}).first->second;
      sums.memory_mib = std::fmax(sums.memory_mib, figure("memory_mib"));
      sums.gpu_memory_mib = std::fmax(sums.gpu_memory_mib, figure("gpu_memory_mib"));
      if (const double percent = figure("gpu_percent"); !std::isnan(percent)) {
        sums.gpu_percent_sum += percent;
        ++sums.gpu_rows;
      }
    }
  }

  JobSeries finish() && {
    end_placement();
    return std::move(series_);
  }

 private:
  JobSeries::Point& point_at(double time) {
    std::vector<JobSeries::Point>& points = series_.points;
    const double last = points.empty() ? 0 : points.back().time;
    time = std::clamp(time, last, length_);
    if (points.empty() || std::ceil(time / point_seconds_) > std::ceil(last / point_seconds_)) points.emplace_back();
    points.back().time = time;
    return points.back();
  }

  void add_steps(const std::vector<wire::StepInterval>& steps, JobSeries::Point& point) {
    point.ranks.resize(std::max(point.ranks.size(), steps.size()));
    const auto ranks = static_cast<double>(steps.size());
    for (std::size_t rank = 0; rank < steps.size(); ++rank) {
      point.ranks[rank] += steps[rank];
      series_.steps += static_cast<double>(steps[rank].count) / ranks;
      series_.busy_seconds += steps[rank].busy / ranks;
      series_.waiting_seconds += steps[rank].waiting / ranks;
    }
    for (const int rank : tally_.add(steps)) {
      const double since = std::max(point.time - tally_.ranks()[rank].seconds, 0.0);
      series_.stragglers.try_emplace({rank, hosts_->name_of(rank)}, JobSeries::Straggler{since});
    }
  }

  void end_placement() {
    for (int rank = 0; rank < std::ssize(tally_.ranks()); ++rank) {
      const StragglerTally::Rank& own = tally_.ranks()[rank];
      if (!own.is_straggler) continue;
      StragglerTally::Rank& sums = series_.stragglers.at({rank, hosts_->name_of(rank)}).sums;
      sums.steps += own.steps;
      sums.seconds += own.seconds;
      sums.busy += own.busy;
      sums.median_busy += own.median_busy;
    }
    tally_ = {};
  }

  const JobEvents& events_;
  double started_;
  double length_;
  double point_seconds_;
  JobSeries series_;
  const RankHosts* hosts_ = nullptr;  ///< These two are of the latest row's placement.
  StragglerTally tally_;
};

}  // namespace

JobSeries JobSeries::read(const Record& record, const JobEvents& events) {
  SeriesReader reader(record, events);
  const int damaged = read_json_lines(record.path / kSamplesFile, [&](const nlohmann::json& row) { reader.add(row); });
  JobSeries series = std::move(reader).finish();
  series.damaged_lines = damaged;
  return series;
}

}  // namespace hvdrun
