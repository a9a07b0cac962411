#include "launcher/driver/commands/status.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <thread>

#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/driver/commands/screen.hpp"
#include "launcher/driver/commands/watch_table.hpp"
#include "launcher/driver/output/printing.hpp"
#include "launcher/driver/reports/status_document.hpp"
#include "launcher/history/figure_text.hpp"
#include "launcher/supervisor/stalls/stall_monitor.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

constexpr Seconds kStatusTimeout{5};
/// A check of the job's own may be taking stacks first.
constexpr Seconds kStacksTimeout = 2 * StallMonitor::kAllStacksTimeout + kStatusTimeout;
constexpr std::chrono::seconds kWatchPause{1};

/// Empty unless a whole document comes in time.
std::string read_document(const UniqueFd& socket, std::chrono::steady_clock::time_point deadline) {
  std::string document;
  std::array<char, 65536> block{};
  while (socket) {
    pollfd readable{socket.get(), POLLIN, 0};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    ::poll(&readable, 1, static_cast<int>(std::max<long>(left.count(), 0)));
    const ssize_t count = ::read(socket.get(), block.data(), block.size());
    if (count <= 0) break;
    document.append(block.data(), count);
  }
  return Json::accept(document) ? document : "";
}

/// By job; empty for one that does not answer.
std::vector<std::string> ask_all(const std::vector<RunningJob>& jobs, std::string RunningJob::*path, Seconds timeout) {
  // All are asked first, so that they survey their ranks at the same time.
  std::vector<UniqueFd> connections;
  connections.reserve(jobs.size());
  for (const RunningJob& job : jobs)
    connections.push_back(is_suspended(job.pid) ? UniqueFd() : connect_to(job.*path, SOCK_NONBLOCK));
  const auto deadline = std::chrono::steady_clock::now() + to_clock_duration(timeout.count());
  std::vector<std::string> documents;
  documents.reserve(jobs.size());
  for (const UniqueFd& socket : connections) documents.push_back(read_document(socket, deadline));
  return documents;
}

std::string ask_one(const RunningJob& job, std::string RunningJob::*path, Seconds timeout) {
  std::string document = ask_all({job}, path, timeout).front();
  if (!document.empty()) return document;
  if (is_suspended(job.pid))
    throw JobUnavailable(fmt::format("job {} is suspended; fg or SIGCONT resumes it", job.name()));
  throw JobUnavailable(fmt::format("job {} does not answer; it may have just ended", job.name()));
}

std::string job_list(const std::vector<RunningJob>& running, bool json) {
  const std::vector<std::string> documents = ask_all(running, &RunningJob::status_socket, kStatusTimeout);
  Json jobs = Json::array();
  std::vector<std::vector<std::string>> rows = {{"JOB", "PID", "PHASE", "RANKS", "TIME", "COMMAND"}};
  for (std::size_t i = 0; i < running.size(); ++i) {
    const std::string pid = std::to_string(running[i].pid);
    if (documents[i].empty()) {
      jobs.push_back({{"job", running[i].pid}, {"id", running[i].name()}, {"phase", "unknown"}});
      rows.push_back({running[i].name(), pid, "unknown", "-", "-", "-"});
      continue;
    }
    Json job = Json::parse(documents[i]);
    job["size"] = job.at("ranks").size();
    for (const char* member : {"ranks", "gpus", "format"}) job.erase(member);
    rows.push_back({running[i].name(), pid, job.at("phase"), dump(job.at("size")), time_span_text(job.at("seconds")),
                    command_text(job.at("command").get<std::vector<std::string>>(), 100)});
    jobs.push_back(std::move(job));
  }
  return json ? dump({{"format", kStatusFormat}, {"jobs", jobs}}) + "\n"
              : table(rows) + "hvdrun --status JOB shows a job's ranks.\n";
}

/// Empty while a job that has stopped answering is ending.
std::string watch_view(const std::vector<RunningJob>& jobs) try {
  if (jobs.size() > 1) return job_list(jobs, false);
  return watch_table(JobStatus::parse(ask_one(jobs.front(), &RunningJob::status_socket, kStatusTimeout)),
                     Screen::lines(), Screen::columns());
} catch (const JobUnavailable& error) {
  return is_suspended(jobs.front().pid) ? std::string(error.what()) + "\n" : "";
}

}  // namespace

std::string ask_for_status(const std::vector<RunningJob>& jobs, bool json) {
  if (jobs.size() > 1) return job_list(jobs, json);
  const std::string document = ask_one(jobs.front(), &RunningJob::status_socket, kStatusTimeout);
  return json ? document : status_table(JobStatus::parse(document));
}

int watch_status(std::vector<RunningJob> jobs, const RecordPlaces& places) {
  std::map<int, std::optional<ProcessIdentity>> processes;
  for (const RunningJob& job : jobs) processes[job.pid] = ProcessIdentity::of(job.pid);
  const auto has_ended = [&](const RunningJob& job) {
    return !processes[job.pid].value_or(ProcessIdentity{}).is_alive();
  };
  std::string last_id;
  for (Screen screen; !jobs.empty(); std::erase_if(jobs, has_ended)) {
    last_id = jobs.front().id;
    const std::string view = watch_view(jobs);
    const int status = view.empty() ? exit_status::kSuccess : print(screen.redraw(view));
    if (status != exit_status::kSuccess) return status;
    std::this_thread::sleep_for(kWatchPause);
  }
  try {
    return print(whereabouts(find_job(last_id, places).record()) + "\n");
  } catch (const JobUnavailable&) {
    return print("the job has ended\n");
  }
}

std::string ask_for_stacks(const std::vector<RunningJob>& jobs) {
  if (jobs.size() > 1)
    throw JobUnavailable("several jobs are running, so --stacks needs one; hvdrun --status lists them");
  const Json answer = Json::parse(ask_one(jobs.front(), &RunningJob::stacks_socket, kStacksTimeout));
  if (!answer.at("has_stacks")) throw JobUnavailable(answer.at("text").get<std::string>());
  return answer.at("text");
}

}  // namespace hvdrun
