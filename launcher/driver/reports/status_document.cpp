#include "launcher/driver/reports/status_document.hpp"

#include <unistd.h>

#include <algorithm>

#include "launcher/driver/reports/gpu_json.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "launcher/supervisor/stalls/stragglers.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

template <class T>
Json null_unless(bool known, const T& value) {
  return known ? Json(value) : Json();
}

std::optional<int> gpu_of_rank(int rank, const LiveFigures& figures) {
  return figures.hosts().has_rank(rank) ? figures.ranks()[rank].sample.value_or(wire::RankSample{}).gpu : std::nullopt;
}

Json rank_status(int rank, const std::string& host, const std::optional<wire::RankStatus>& answer, bool is_straggler,
                 std::optional<int> gpu) {
  const wire::RankStatus view = answer.value_or(wire::RankStatus{});
  const protocol::Progress& progress = view.progress;
  const bool is_alive = view.state != wire::ProcessState::starting && view.state != wire::ProcessState::exited;
  const protocol::PendingOperation* wait = awaited_operation(progress);
  return {{"rank", rank},
          {"host", host},
          {"pid", null_unless(view.pid > 0, view.pid)},
          {"state", answer ? state_name(view.state) : "unknown"},
          {"step", null_unless(view.step_source != wire::StepSource::none, progress.steps.done)},
          {"step_seconds", null_unless(progress.steps.done > 0, progress.steps.mean)},
          {"busy_seconds", null_unless(progress.steps.done > 0, progress.steps.mean_busy)},
          {"cpu_percent", null_unless(is_alive, std::round(100 * view.cpu_load))},
          {"memory_bytes", null_unless(is_alive, view.resident_bytes)},
          {"waits_in", wait != nullptr ? Json(wait->label)
                                       : null_unless(progress.in_untimed_wait(), "join, or the end of the session")},
          {"waited_seconds", wait != nullptr ? Json(wait->seconds) : Json()},
          {"holds_limits", view.clocks.since_timeouts_paused == 0},
          {"straggler", is_straggler},
          {"gpu", or_null(gpu)}};
}

}  // namespace

std::string status_document(const StatusHeader& job, const action::ShowStatus& status, const LiveFigures& figures) {
  const std::vector<int> slow = stragglers(status.ranks);
  std::string text = dump({{"format", kStatusFormat},
                           {"job", ::getpid()},
                           {"id", job.job_id},
                           {"phase", status.phase},
                           {"waiting_for_slots", status.shortage.empty() ? Json() : Json(status.shortage)},
                           {"seconds", job.uptime.count()},
                           {"command", job.command}});
  // Rank by rank: one document of them all would take far more memory than its text.
  text.back() = ',';
  text += "\"ranks\":[";
  int rank = 0;
  for (const Host& host : status.hosts) {
    for (int slot = 0; slot < host.slots; ++slot) {
      const bool is_straggler = std::binary_search(slow.begin(), slow.end(), rank);
      text += (rank > 0 ? ",\n" : "\n") +
              dump(rank_status(rank, host.name, status.ranks[rank], is_straggler, gpu_of_rank(rank, figures)));
      ++rank;
    }
  }
  text += "\n],\"gpus\":[";
  for (const auto& [host, gpus] : figures.gpus()) {
    for (const wire::GpuStatus& gpu : gpus) text += (text.back() == '[' ? "\n" : ",\n") + dump(gpu_status(host, gpu));
  }
  return text + "]}\n";
}

std::string stacks_document(const action::ShowStacks& stacks) {
  return dump({{"format", kStatusFormat}, {"text", stacks.text}, {"has_stacks", stacks.has_stacks}}) + "\n";
}

}  // namespace hvdrun
