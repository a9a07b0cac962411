#include "launcher/driver/commands/history.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/history/blame.hpp"
#include "launcher/history/figure_text.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

/// Members are only added within a format.
constexpr int kHistoryFormat = 1;

struct HostHistory {
  std::string name;
  int jobs = 0;
  int blamed_jobs = 0;
  std::map<std::string, std::int64_t> counts;  ///< By reason.
  double last_blamed = 0;                      ///< The end of the last such job.
};

/// The hosts that were ever to blame, the worst first.
std::vector<HostHistory> blamed_hosts(const std::vector<Record>& records) {
  std::map<std::string, HostHistory> by_name;
  for (const Record& record : records) {
    for (const std::string& name : record.summary.hosts) ++by_name[name].jobs;
    for (const auto& [name, reasons] : record.summary.blame) {
      HostHistory& host = by_name[name];
      ++host.blamed_jobs;
      host.last_blamed = std::max(host.last_blamed, record.until);
      for (const auto& [reason, count] : reasons) host.counts[reason] += count;
    }
  }
  std::vector<HostHistory> hosts;
  for (auto& [name, host] : by_name) {
    host.name = name;
    for (const char* reason : blame::kReasons) host.counts.try_emplace(reason);
    if (host.blamed_jobs > 0) hosts.push_back(std::move(host));
  }
  std::ranges::stable_sort(hosts, std::greater(), [](const HostHistory& host) {
    std::int64_t incidents = 0;
    for (const auto& [reason, count] : host.counts) incidents += count;
    return std::pair(host.blamed_jobs, incidents);
  });
  return hosts;
}

std::string minute_text(double time) { return clock_text(time, "%Y-%m-%d %H:%M"); }

std::vector<std::string> history_row(const Record& record) {
  const Summary& job = record.summary;
  const bool runs_elsewhere = record.state == Record::State::running && !job.process.is_here();
  const std::optional<int> status = record.status();
  std::string blamed = job.blame.empty() ? "-" : printable(job.blame.begin()->first, 60);
  if (job.blame.size() > 1) blamed += fmt::format(" +{}", job.blame.size() - 1);
  return {record.path.filename(),
          minute_text(job.started),
          time_span_text(record.seconds()),
          std::to_string(job.ranks),
          record.outcome() + (runs_elsewhere ? " on " + printable(job.machine, 60) : ""),
          status ? std::to_string(*status) : "-",
          blamed,
          command_text(job.command, 100)};
}

}  // namespace

std::string history_tables(const std::vector<Record>& records) {
  if (records.empty()) return "No job has been recorded yet.\n";
  std::vector<std::vector<std::string>> jobs = {
      {"JOB", "STARTED", "TIME", "RANKS", "OUTCOME", "STATUS", "BLAMED", "COMMAND"}};
  for (const Record& record : records) jobs.push_back(history_row(record));

  std::vector<std::vector<std::string>> hosts = {{"HOST", "BLAMED IN"}};
  for (const char* reason : blame::kReasons) {
    std::ranges::replace(hosts.front().emplace_back(upper_case(reason)), '_', ' ');
  }
  hosts.front().emplace_back("LAST");
  for (const HostHistory& host : blamed_hosts(records)) {
    hosts.push_back({printable(host.name), fmt::format("{} of {}", host.blamed_jobs, counted(host.jobs, "job"))});
    for (const char* reason : blame::kReasons) hosts.back().push_back(std::to_string(host.counts.at(reason)));
    hosts.back().push_back(minute_text(host.last_blamed));
  }
  return table(jobs) + (hosts.size() > 1 ? "\n" + table(hosts) : "");
}

std::string history_document(const std::vector<Record>& records) {
  Json jobs = Json::array();
  for (const Record& record : records) {
    const Summary& job = record.summary;
    const std::optional<int> status = record.status();
    jobs.push_back({{"job", record.path.filename().string()},
                    {"command", job.command},
                    {"status", status ? Json(*status) : Json()},
                    {"outcome", record.outcome()},
                    {"message", last_line(trim(record.report()))},
                    {"started", job.started},
                    {"seconds", record.seconds()},
                    {"ranks", job.ranks},
                    {"hosts", job.hosts},
                    {"blame", job.blame},
                    {"detached", job.is_detached},
                    {"machine", job.machine},
                    {"pid", job.process.pid},
                    {"directory", job.directory},
                    {"record", record.path.string()}});
  }
  Json hosts = Json::array();
  for (const HostHistory& host : blamed_hosts(records)) {
    hosts.push_back({{"host", host.name},
                     {"jobs", host.jobs},
                     {"blamed_jobs", host.blamed_jobs},
                     {"blame", host.counts},
                     {"last_blamed", host.last_blamed}});
  }
  return dump({{"format", kHistoryFormat}, {"jobs", std::move(jobs)}, {"hosts", std::move(hosts)}}) + "\n";
}

}  // namespace hvdrun
