#include "launcher/page/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/history/figure_text.hpp"
#include "launcher/page/html.hpp"

namespace hvdrun {
namespace {

using IncidentKind = JobEvents::Incident::Kind;

constexpr std::size_t kMaxStragglersShown = 8;
constexpr std::size_t kMaxFindings = 40;

struct Finding {
  double time = 0;
  const char* kind;  ///< Also a class in page.css.
  std::string html;
};

Finding incident_finding(const JobEvents::Incident& incident) {
  const std::string length = time_span_text(incident.end - incident.begin);
  const std::string text = html_text(incident.text.substr(incident.text.starts_with("stall: ") ? 7 : 0), 600);
  const std::string details = incident.details.empty() ? "" : "<pre>" + html_text(incident.details) + "</pre>";
  if (incident.kind == IncidentKind::stall) {
    return {incident.begin, "stall",
            fmt::format("{}. It {} {}.{}", text, incident.has_cleared ? "cleared after" : "had not cleared after",
                        length, details)};
  }
  if (incident.kind == IncidentKind::restart)
    return {incident.begin, "restart", fmt::format("{}, which were at work again after {}.{}", text, length, details)};
  return {incident.begin, incident.kind == IncidentKind::failure ? "failure" : "note", text};
}

/// Those that cost the most time.
std::vector<Finding> straggler_findings(const JobSeries& series) {
  std::vector<std::pair<std::pair<int, std::string>, JobSeries::Straggler>> ranks(series.stragglers.begin(),
                                                                                  series.stragglers.end());
  std::ranges::stable_sort(ranks, {},
                           [](const auto& rank) { return rank.second.sums.median_busy - rank.second.sums.busy; });
  std::vector<Finding> findings;
  for (const auto& [who, straggler] : ranks) {
    if (findings.size() == kMaxStragglersShown) {
      findings.back().html += fmt::format(" {} more were slow too.", ranks.size() - kMaxStragglersShown);
      break;
    }
    const StragglerTally::Rank& sums = straggler.sums;
    findings.push_back(
        {straggler.since, "straggler",
         fmt::format("rank {} on {} was slow for {}: its own work took {} a step, and the median rank's "
                     "{}. That held the others up by about {}.",
                     who.first, html_text(who.second, 100), time_span_text(sums.seconds),
                     time_span_text(sums.busy / sums.steps), time_span_text(sums.median_busy / sums.steps),
                     time_span_text(sums.busy - sums.median_busy))});
  }
  return findings;
}

std::string finding_row(const Finding& finding) {
  return fmt::format("<tr><td class=\"time\">{0}</td><td><span class=\"tag {1}\">{1}</span></td><td>{2}</td></tr>\n",
                     elapsed_text(finding.time), finding.kind, finding.html);
}

}  // namespace

std::string trouble_summary(const JobEvents& events, const JobSeries& series) {
  const auto count = [&](IncidentKind kind) -> std::size_t {
    return std::ranges::count(events.incidents, kind, &JobEvents::Incident::kind);
  };
  std::vector<std::string> parts;
  for (const auto& [number, noun] : {std::pair(series.stragglers.size(), "straggler"),
                                     {count(IncidentKind::stall), "stall"},
                                     {count(IncidentKind::restart), "restart"}}) {
    if (number > 0) parts.push_back(counted(number, noun));
  }
  if (parts.size() < 2) return join(parts, "");
  return join(std::span(parts).first(parts.size() - 1), ", ") + " and " + parts.back();
}

std::string findings_table(const JobEvents& events, const JobSeries& series) {
  std::vector<const JobEvents::Incident*> incidents;
  for (const JobEvents::Incident& incident : events.incidents) {
    if (incident.kind != IncidentKind::checkpoint) incidents.push_back(&incident);
  }
  std::vector<Finding> findings = straggler_findings(series);
  for (std::size_t i = 0; i < incidents.size(); ++i) {
    if (i < kMaxFindings / 2 || i + kMaxFindings / 2 >= incidents.size()) {
      findings.push_back(incident_finding(*incidents[i]));
    } else if (i == kMaxFindings / 2) {
      findings.push_back({incidents[i]->begin, "note",
                          fmt::format("{} left out here.", counted(incidents.size() - kMaxFindings, "incident"))});
    }
  }
  std::ranges::stable_sort(findings, {}, &Finding::time);
  std::string rows;
  for (const Finding& finding : findings) rows += finding_row(finding);
  return rows.empty() ? "" : "<table class=\"findings\">\n" + rows + "</table>\n";
}

}  // namespace hvdrun
