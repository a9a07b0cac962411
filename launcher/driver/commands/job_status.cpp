#include "launcher/driver/commands/job_status.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "launcher/history/figure_text.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

/// Both allow for a member that an earlier version lacks.
std::optional<double> figure_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? printable(found->get<std::string>(), 1000) : "";
}

JobStatus::Gpu parse_gpu(const Json& gpu) {
  const int index = gpu.at("gpu");
  std::vector<std::string> problems;
  if (gpu.at("lost")) problems.emplace_back("no answer");
  if (const auto xid = figure_in(gpu, "last_xid")) problems.push_back(fmt::format("Xid {}", *xid));
  if (figure_in(gpu, "uncorrected_ecc_errors") > 0) problems.emplace_back("ECC errors");
  if (gpu.at("throttled")) problems.emplace_back("throttling");
  return {index, figure_in(gpu, "percent"), figure_in(gpu, "memory_bytes"),
          problems.empty() ? "" : fmt::format("{} on GPU {}", join(problems, ", "), index)};
}

std::vector<std::string> rank_row(const JobStatus& job, const JobStatus::Rank& rank) {
  const auto cell = [](const std::optional<double>& value, std::string (*text)(double)) {
    return value ? text(*value) : "-";
  };
  const auto whole = [](double value) { return fmt::format("{:.0f}", value); };
  const auto percent = [](double value) { return fmt::format("{:.0f}%", value); };
  std::vector<std::string> row = {std::to_string(rank.rank),       rank.host,
                                  cell(rank.pid, whole),           rank.state,
                                  cell(rank.step, whole),          cell(rank.step_seconds, time_span_text),
                                  cell(rank.cpu_percent, percent), cell(rank.memory_bytes, memory_text)};
  const std::vector<JobStatus::Gpu> gpus = job.gpus_of(rank);
  if (!job.gpus.empty()) {
    const JobStatus::Gpu own = gpus.size() == 1 ? gpus.front() : JobStatus::Gpu{};
    row.insert(row.end(), {cell(own.percent, percent), cell(own.memory_bytes, memory_text)});
  }
  std::vector<std::string> notes;
  if (rank.is_straggler) notes.push_back(straggler_note(rank));
  if (rank.holds_limits) notes.emplace_back("step timeouts paused");
  for (const JobStatus::Gpu& gpu : gpus) {
    if (!gpu.problem.empty()) notes.push_back(gpu.problem);
  }
  row.insert(row.end(), {wait_text(rank.waits_in, rank.waited_seconds), join(notes, "; ")});
  return row;
}

}  // namespace

JobStatus JobStatus::parse(const std::string& document) {
  const Json job = Json::parse(document);
  const std::string pid = dump(job.at("job"));
  JobStatus status{fmt::format("job {}, {} after {}: {}",
                               job.contains("id") ? fmt::format("{} (pid {})", text_in(job, "id"), pid) : pid,
                               text_in(job, "phase"), time_span_text(job.at("seconds")),
                               command_text(job.at("command").get<std::vector<std::string>>(), 100)),
                   text_in(job, "waiting_for_slots")};
  for (const Json& rank : job.at("ranks")) {
    status.ranks.push_back({rank.at("rank"), text_in(rank, "host"), figure_in(rank, "pid"), text_in(rank, "state"),
                            figure_in(rank, "step"), figure_in(rank, "step_seconds"), figure_in(rank, "busy_seconds"),
                            figure_in(rank, "cpu_percent"), figure_in(rank, "memory_bytes"), text_in(rank, "waits_in"),
                            figure_in(rank, "waited_seconds").value_or(0), rank.at("holds_limits"),
                            rank.at("straggler"), figure_in(rank, "gpu")});
  }
  for (const Json& gpu : job.value("gpus", Json::array())) status.gpus[text_in(gpu, "host")].push_back(parse_gpu(gpu));
  return status;
}

std::vector<JobStatus::Gpu> JobStatus::gpus_of(const Rank& rank) const {
  std::vector<Gpu> found = gpus.contains(rank.host) ? gpus.at(rank.host) : std::vector<Gpu>();
  if (rank.gpu) std::erase_if(found, [&](const Gpu& gpu) { return gpu.index != rank.gpu; });
  return found;
}

std::string straggler_note(const JobStatus::Rank& rank) {
  return "straggler: busy for " + time_span_text(rank.busy_seconds.value_or(0));
}

std::string wait_text(const std::string& operation, double seconds) {
  if (operation.empty()) return "-";
  return seconds >= 1 ? fmt::format("{} for {}", operation, time_span_text(seconds)) : operation;
}

std::string status_table(const JobStatus& job) {
  std::vector<std::vector<std::string>> rows = {{"RANK", "HOST", "PID", "STATE", "STEP", "STEP TIME", "CPU", "MEMORY"}};
  if (!job.gpus.empty()) rows.front().insert(rows.front().end(), {"GPU", "GPU MEMORY"});
  rows.front().insert(rows.front().end(), {"WAITS IN", ""});
  for (const JobStatus::Rank& rank : job.ranks) rows.push_back(rank_row(job, rank));
  return fmt::format("{}\n{}{}", job.title, job.shortage.empty() ? "" : "waiting: " + job.shortage + "\n", table(rows));
}

}  // namespace hvdrun
