#include "launcher/page/page.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/history/figure_text.hpp"
#include "launcher/history/output_log.hpp"
#include "launcher/page/assets.hpp"
#include "launcher/page/chart_data.hpp"
#include "launcher/page/findings.hpp"
#include "launcher/page/html.hpp"
#include "launcher/page/time_shares.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kPageOutputBytes = std::size_t{32} << 10;
constexpr std::size_t kPageOutputBytesRead = std::size_t{4} << 20;
constexpr std::size_t kPageMessageBytes = std::size_t{64} << 10;
constexpr std::size_t kPageTextBytes = std::size_t{16} << 10;
constexpr std::size_t kPageHostNames = 6;

std::string page_section(std::string_view id, std::string_view title, std::string_view html) {
  return html.empty() ? "" : fmt::format("<section id=\"{}\">\n<h2>{}</h2>\n{}</section>\n", id, title, html);
}

std::string outcome_title(const Record& record) {
  const std::string length = time_span_text(record.seconds());
  const std::string outcome = record.outcome();
  if (!record.summary.end) return (record.state == Record::State::lost ? "Lost after " : "Running for ") + length;
  if (record.summary.end->status == 0) return "Succeeded in " + length;
  return fmt::format("{} with status {} after {}", outcome == "stopped" ? "Stopped" : "Failed",
                     record.summary.end->status, length);
}

/// A report ends with the cause, unless it is a list under a heading.
std::string cause_html(const Record& record) {
  const std::string report(trim(record.report()));
  if (report.empty()) return "";
  const std::string last = last_line(report);
  const std::string cause = last.starts_with(' ') ? report.substr(0, report.find('\n')) : last;
  return fmt::format("<p class=\"cause\">{}</p>\n{}", html_text(cause),
                     cause == report ? "" : "<pre>" + html_text(report, kPageTextBytes) + "</pre>\n");
}

std::string facts_html(const Record& record, const JobEvents& events, const JobSeries& series) {
  const Summary& job = record.summary;
  std::string html;
  const auto add = [&](std::string_view name, const std::string& value) {
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", name, value);
  };
  const auto names = std::span(job.hosts).first(std::min(job.hosts.size(), kPageHostNames));
  add("Command", "<code>" + html_text(command_text(job.command, kPageTextBytes), 2 * kPageTextBytes) + "</code>");
  add("Ranks",
      fmt::format("{} on {}{}", job.ranks, html_text(join(names, ", ")),
                  names.size() < job.hosts.size() ? fmt::format(" and {} more", job.hosts.size() - names.size()) : ""));
  add("Started",
      fmt::format("{}, from {} in <code>{}</code>", html_text(clock_text(job.started, "%Y-%m-%d %H:%M:%S %Z")),
                  html_text(job.machine), html_text(job.directory)));
  if (series.steps > 0) add("Steps", fmt::format("{:.0f}", series.steps));
  const auto checkpoints =
      std::ranges::count(events.incidents, JobEvents::Incident::Kind::checkpoint, &JobEvents::Incident::kind);
  if (checkpoints > 0) add("Checkpoints", std::to_string(checkpoints));
  if (!job.launcher.empty()) add("Launcher", html_text(job.launcher) + ", so hvdrun saw neither ranks nor output");
  if (const int damaged = events.damaged_lines + series.damaged_lines; damaged > 0)
    add("Record", counted(damaged, "damaged line") + " left out");
  return "<dl>\n" + html + "</dl>\n";
}

std::string header_html(const Record& record, const JobEvents& events, const JobSeries& series) {
  const std::string trouble = trouble_summary(events, series);
  return fmt::format("<header class=\"{}\">\n<p class=\"job\">hvdrun job {}</p>\n<h1>{}</h1>\n{}{}{}</header>\n",
                     record.outcome(), html_text(record.summary.id), outcome_title(record), cause_html(record),
                     trouble.empty() ? "" : "<p class=\"trouble\">It had " + trouble + ".</p>\n",
                     facts_html(record, events, series));
}

std::string chart_html(std::string_view name, std::string_view caption) {
  return fmt::format("<figure data-chart=\"{}\"><figcaption>{}</figcaption></figure>\n", name, caption);
}

std::string steps_html(const JobSeries& series) {
  if (series.steps == 0)
    return "<p>No step was seen. A program marks its steps with an optimizer, hvd::Step or HVD_HEARTBEAT.</p>\n";
  return chart_html("step", "The length of a step. Collectives make it alike for all ranks.") +
         chart_html("busy",
                    "A rank's own work in a step, without its waits in collectives. A straggler stands out here.");
}

std::string hosts_html(const JobSeries& series) {
  bool has_gpus = false;
  for (const JobSeries::Point& point : series.points)
    has_gpus |= std::ranges::any_of(point.hosts, [](const auto& host) { return host.second.gpu_rows > 0; });
  if (series.points.empty()) return "<p>The ranks did not run for long enough to be sampled.</p>\n";
  return chart_html("memory", "The resident memory of a host's ranks, with their child processes.") +
         (has_gpus ? chart_html("gpu", "The mean use of their GPUs.") +
                         chart_html("gpu_memory", "The memory in use on those.")
                   : "");
}

std::string shares_html(const std::vector<TimeShare>& shares, double length) {
  std::string bar;
  std::string rows;
  for (const TimeShare& share : shares) {
    const double percent = 100 * share.seconds / length;
    bar +=
        fmt::format(R"(<span class="{}" style="width:{:.2f}%" title="{}"></span>)", share.style, percent, share.label);
    rows += fmt::format("<tr><td><span class=\"swatch {}\"></span>{}</td><td>{}</td><td>{:.1f}%</td></tr>\n",
                        share.style, share.label, time_span_text(share.seconds), percent);
  }
  return rows.empty() ? ""
                      : fmt::format("<div class=\"bar\">{}</div>\n<table class=\"shares\">\n{}</table>\n", bar, rows);
}

std::string goodput_html(const std::vector<TimeShare>& shares, double length, const JobEvents& events, bool has_steps) {
  double work = 0;
  double stalled = 0;
  for (const TimeShare& share : shares) {
    work += share.is_work ? share.seconds : 0;
    stalled += std::string_view(share.style) == "stall" ? share.seconds : 0;
  }
  const JobEvents::Goodput exact = events.goodput.value_or(JobEvents::Goodput{});
  const double seconds = exact.is_exact ? exact.seconds : length;
  const double kept = std::min(exact.is_exact ? exact.kept_seconds : work, seconds);
  if (seconds <= 0) return "";
  const bool is_bound = !exact.is_exact && (!has_steps || events.generations.size() > 1);
  const char* what = exact.is_exact ? "steps that were kept" : has_steps ? "steps" : "running the ranks";
  std::string remark;
  if (exact.is_exact && stalled > 0)
    remark = fmt::format(" A stalled step counts, and stalls took {}.", time_span_text(stalled));
  if (is_bound && has_steps) remark = " Without commits, hvdrun cannot see which of them were done again.";
  return fmt::format("<p><strong>{}{:.0f}%</strong>: {} of the job's {} went into {}.{}</p>\n",
                     is_bound ? "At most " : "", 100 * kept / seconds, time_span_text(kept), time_span_text(seconds),
                     what, remark);
}

std::string messages_html(const JobEvents& events) {
  std::string text;
  for (const JobEvents::Message& message : events.messages) {
    text += fmt::format("{}  {}\n", elapsed_text(message.time), trim(message.text));
    if (text.size() > 2 * kPageMessageBytes) text.erase(0, text.size() - kPageMessageBytes);
  }
  if (text.size() > kPageMessageBytes) text = "..." + text.substr(text.size() - kPageMessageBytes);
  return text.empty() ? "" : "<pre class=\"log\">" + html_text(text, text.size()) + "</pre>\n";
}

/// Of a run of lines that end in CR, as a progress bar's do, only the last stays.
std::string without_redrawn_lines(std::string_view text) {
  std::string kept;
  std::size_t redrawn_bytes = 0;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1);
    const bool is_redrawn = text[end] == '\r' && !text.substr(end).starts_with("\r\n");
    if (is_redrawn) kept.resize(kept.size() - redrawn_bytes);
    redrawn_bytes = is_redrawn ? end + 1 : 0;
    kept += text.substr(0, end + 1);
    text.remove_prefix(end + 1);
  }
  return kept;
}

std::string output_html(const Record& record) {
  std::string text;
  OutputLogReader(record.path, kPageOutputBytesRead).read([&](wire::Stream /*stream*/, std::string_view more) {
    text += more;
  });
  text = without_redrawn_lines(text);
  if (text.size() > kPageOutputBytes) {
    const std::size_t start = text.size() - kPageOutputBytes;
    const std::size_t line_end = text.find('\n', start);
    text.erase(0, line_end < start + kPageOutputBytes / 2 ? line_end + 1 : start);
  }
  return text.empty() ? "" : "<pre class=\"log\">" + html_text(text, text.size()) + "</pre>\n";
}

}  // namespace

std::string job_page(const Record& record) {
  const JobEvents events = JobEvents::read(record);
  const JobSeries series = JobSeries::read(record, events);
  const double length = record.seconds();
  std::string body = header_html(record, events, series);
  if (record.summary.launcher.empty()) {
    const std::vector<TimeShare> shares = time_shares(length, events, series);
    body += page_section("findings", "What happened", findings_table(events, series));
    body += page_section("steps", "Step time by rank", steps_html(series));
    body += page_section("time", "Where the time went", shares_html(shares, length));
    body += page_section("hosts", "Memory by host", hosts_html(series));
    body += page_section("goodput", "Goodput", goodput_html(shares, length, events, series.steps > 0));
    body += page_section("messages", "hvdrun's messages", messages_html(events));
    body += page_section("output", "The end of the output", output_html(record));
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>hvdrun job {}: {}</title>
{}</head>
<body>
{}<script type="application/json" id="chart-data">{}</script>
{}</body>
</html>
)",
                     html_text(record.summary.id), record.outcome(), page_styles(), body,
                     chart_data(length, events, series), page_scripts());
}

}  // namespace hvdrun
