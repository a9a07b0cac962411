#include "launcher/page/chart_data.hpp"

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <set>

#include "common/text.hpp"

namespace hvdrun {
namespace {

using SeriesPoint = JobSeries::Point;
using PointFigure = std::function<double(const SeriesPoint&)>;

/// Of each kind. Those that are closer together than the job's length over this are drawn as one.
constexpr double kMaxMarks = 1000;

/// Without a character that means anything to HTML.
std::string script_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : valid_utf8(printable(text, 80))) {
    const bool is_plain = std::string_view("\"\\<>&\t").find(letter) == std::string_view::npos;
    quoted += is_plain ? std::string(1, letter) : fmt::format("\\u{:04x}", static_cast<int>(letter));
  }
  return quoted + '"';
}

std::string script_list(const std::vector<std::string>& items) { return "[" + join(items, ",") + "]"; }

/// Empty if the line has no figure at all.
std::string chart_line(const JobSeries& series, const std::string& name, const PointFigure& figure) {
  std::vector<std::string> values;
  bool has_any = false;
  for (const SeriesPoint& point : series.points) {
    const double value = figure(point);
    has_any |= std::isfinite(value);
    values.push_back(std::isfinite(value) ? fmt::format("{:.4g}", value) : "null");
  }
  return has_any ? fmt::format("{{{},\"values\":{}}}\n", name, script_list(values)) : "";
}

/// In milliseconds a step.
std::string rank_lines(const JobEvents& events, const JobSeries& series, double wire::StepInterval::*sum) {
  std::size_t ranks = 0;
  for (const SeriesPoint& point : series.points) ranks = std::max(ranks, point.ranks.size());
  std::vector<std::string> lines;
  for (int rank = 0; rank < static_cast<int>(ranks); ++rank) {
    const auto last = std::find_if(events.generations.rbegin(), events.generations.rend(),
                                   [rank](const auto& generation) { return generation.second.hosts.has_rank(rank); });
    const std::string name =
        fmt::format(R"("rank":{},"host":{})", rank, script_string(last->second.hosts.name_of(rank)));
    lines.push_back(chart_line(series, name, [&](const SeriesPoint& point) {
      const wire::StepInterval steps = rank < std::ssize(point.ranks) ? point.ranks[rank] : wire::StepInterval{};
      return steps.count > 0 ? 1000 * (steps.*sum) / static_cast<double>(steps.count) : NAN;
    }));
  }
  std::erase(lines, "");
  return script_list(lines);
}

std::string host_lines(const JobSeries& series, const std::function<double(const SeriesPoint::Host&)>& figure) {
  std::set<std::string> hosts;
  for (const SeriesPoint& point : series.points) {
    for (const auto& [name, sums] : point.hosts) hosts.insert(name);
  }
  std::vector<std::string> lines;
  lines.reserve(hosts.size());
  for (const std::string& host : hosts) {
    lines.push_back(chart_line(series, "\"host\":" + script_string(host), [&](const SeriesPoint& point) {
      const auto found = point.hosts.find(host);
      return found != point.hosts.end() ? figure(found->second) : NAN;
    }));
  }
  std::erase(lines, "");
  return script_list(lines);
}

std::string chart_marks(double length, const JobEvents& events, JobEvents::Incident::Kind kind) {
  std::vector<std::pair<double, double>> spans;
  for (const JobEvents::Incident& incident : events.incidents) {
    if (incident.kind != kind) continue;
    if (spans.empty() || incident.begin - spans.back().first > length / kMaxMarks) {
      spans.emplace_back(incident.begin, incident.end);
    } else if (incident.end > incident.begin) {
      spans.back().second = incident.end;
    }
  }
  std::vector<std::string> marks;
  marks.reserve(spans.size());
  for (const auto& [begin, end] : spans) marks.push_back(fmt::format("[{:.2f},{:.2f}]", begin, end));
  return script_list(marks);
}

}  // namespace

std::string chart_data(double length, const JobEvents& events, const JobSeries& series) {
  using Kind = JobEvents::Incident::Kind;
  using Host = SeriesPoint::Host;
  std::vector<std::string> times;
  times.reserve(series.points.size());
  for (const SeriesPoint& point : series.points) times.push_back(fmt::format("{:.2f}", point.time));
  return fmt::format(
      R"({{"length":{:.2f},"times":{},"marks":{{"stall":{},"restart":{},"checkpoint":{}}},)"
      R"("lines":{{"step":{},"busy":{},"memory":{},"gpu":{},"gpu_memory":{}}}}})",
      length, script_list(times), chart_marks(length, events, Kind::stall), chart_marks(length, events, Kind::restart),
      chart_marks(length, events, Kind::checkpoint), rank_lines(events, series, &wire::StepInterval::seconds),
      rank_lines(events, series, &wire::StepInterval::busy), host_lines(series, &Host::memory_mib),
      host_lines(series,
                 [](const Host& host) { return host.gpu_rows > 0 ? host.gpu_percent_sum / host.gpu_rows : NAN; }),
      host_lines(series, &Host::gpu_memory_mib));
}

}  // namespace hvdrun
