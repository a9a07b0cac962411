#include "launcher/page/time_shares.hpp"

#include <algorithm>

namespace hvdrun {

std::vector<TimeShare> time_shares(double length, const JobEvents& events, const JobSeries& series) {
  using Kind = JobEvents::Incident::Kind;
  const auto& generations = events.generations;
  const double starting = generations.empty() ? length : generations.begin()->second.at_work();
  // The incidents can overlap each other and the start, as a stall before the first step does.
  double stalled = 0;
  double restarting = 0;
  double counted_until = starting;
  for (const JobEvents::Incident& incident : events.incidents) {
    if (incident.kind != Kind::stall && incident.kind != Kind::restart) continue;
    (incident.kind == Kind::stall ? stalled : restarting) +=
        std::max(incident.end - std::max(incident.begin, counted_until), 0.0);
    counted_until = std::max(counted_until, incident.end);
  }
  const double ending = generations.empty() ? 0 : length - std::max(generations.rbegin()->second.ended, counted_until);
  const double running = std::max(length - starting - stalled - restarting - ending, 0.0);
  // A step that was stalled is among the steps too.
  const double busy = std::min(series.busy_seconds, running);
  const double waiting = std::min(series.waiting_seconds, running - busy);
  const bool has_steps = series.steps > 0;

  std::vector<TimeShare> shares = {
      {"start", has_steps ? "Starting, until the first step" : "Starting", starting},
      {"busy", "In steps: the ranks' own work", busy, true},
      {"waiting", "In steps: waiting in collectives", waiting, true},
      {has_steps ? "other" : "busy", has_steps ? "Outside steps" : "Running", running - busy - waiting, !has_steps},
      {"stall", "Stalled", stalled},
      {"restart", "Restarting or resizing", restarting},
      {"ending", "Ending, after the failure", ending}};
  std::erase_if(shares, [&](const TimeShare& share) { return share.seconds <= length * 1e-4; });
  return shares;
}

}  // namespace hvdrun
