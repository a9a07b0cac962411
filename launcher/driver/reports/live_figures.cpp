#include "launcher/driver/reports/live_figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"

namespace hvdrun {

void LiveFigures::add(const action::LogEvent& event, double time) {
  const std::string& kind = event.event;
  if (kind != "stall" || !is_stalled_) ++counts_[kind];
  if (kind == "stall" || kind == "stall_cleared" || kind == "launch") is_stalled_ = kind == "stall";
  if (kind == "checkpoint") last_checkpoint_ = time;
  if (kind == "rank_start") note_running(event.field<int>("rank"));
  if (kind == "rank_exit" && hosts_.has_rank(event.field<int>("rank"))) {
    std::optional<wire::RankSample>& sample = ranks_[event.field<int>("rank")].sample;
    if (sample) sample = wire::RankSample{sample->rank, sample->step};
  }
  if (kind != "launch") return;
  hosts_ = {event.field<std::vector<std::string>>("hosts"), event.field<std::vector<int>>("slots")};
  generation_ = event.field<int>("generation");
  ranks_.assign(hosts_.rank_count(), {});
  has_run_.assign(hosts_.rank_count(), false);
  ranks_run_ = 0;
}

void LiveFigures::note_running(int rank) {
  if (!hosts_.has_rank(rank) || has_run_[rank]) return;
  has_run_[rank] = true;
  ++ranks_run_;
  have_ranks_run_ |= ranks_run_ == hosts_.rank_count();
}

std::optional<int> LiveFigures::locate(const std::string& host, wire::HostSample& sample) const {
  // Until an agent has heard of a launch, it uses the ranks of the generation before.
  std::erase_if(sample.ranks, [&](const wire::RankSample& one) {
    return !hosts_.has_rank(one.rank) || hosts_.name_of(one.rank) != host;
  });
  return sample.ranks.empty() ? std::nullopt : std::optional(hosts_.host_of(sample.ranks.front().rank));
}

std::vector<action::LogEvent> LiveFigures::add(const std::string& host, const wire::HostSample& sample) {
  for (const wire::RankSample& one : sample.ranks) {
    // A worker that outlives a generation is not started again.
    if (generation_ > 0 && one.resident_bytes > 0) note_running(one.rank);
    Rank& rank = ranks_.at(one.rank);
    rank.sample = one;
    if (one.steps.count > 0) rank.recent_steps = one.steps;
  }
  if (sample.gpus.empty()) return {};
  std::vector<action::LogEvent> errors;
  const std::vector<wire::GpuStatus> before = std::exchange(gpus_[host], sample.gpus);
  for (const wire::GpuStatus& gpu : sample.gpus) {
    const auto earlier = std::ranges::find(before, gpu.index, &wire::GpuStatus::index);
    // A broken GPU repeats itself without end.
    if (gpu.xid_errors == 0 || (earlier != before.end() && earlier->last_xid == gpu.last_xid)) continue;
    errors.push_back({"gpu_error",
                      {{"host", host},
                       {"gpu", gpu.index},
                       {"xid", static_cast<int>(gpu.last_xid)},
                       {"message", fmt::format("GPU {} of {} has reported Xid error {}", gpu.index, printable(host),
                                               gpu.last_xid)}}});
  }
  return errors;
}

}  // namespace hvdrun
