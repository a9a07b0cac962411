#include "launcher/driver/commands/outliers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "launcher/history/figure_text.hpp"
#include "launcher/supervisor/stalls/stragglers.hpp"

namespace hvdrun {
namespace {

/// The hosts answer at different moments, so smaller differences mean nothing.
constexpr double kNotableSeconds = 2;
constexpr double kNotableBytes = 256 << 20;

/// What the middle rank is like.
struct TypicalRank {
  explicit TypicalRank(const JobStatus& job) {
    const auto median = [&](std::optional<double> JobStatus::Rank::*figure) {
      std::vector<double> values;
      for (const JobStatus::Rank& rank : job.ranks) {
        if (const std::optional<double>& value = rank.*figure) values.push_back(*value);
      }
      return values.empty() ? 0 : lower_median(std::move(values));
    };
    step = median(&JobStatus::Rank::step);
    step_seconds = median(&JobStatus::Rank::step_seconds);
    memory_bytes = median(&JobStatus::Rank::memory_bytes);
    is_running = 2 * std::ranges::count(job.ranks, "exited", &JobStatus::Rank::state) <= std::ssize(job.ranks);
    std::map<std::string, std::size_t> waiters;
    for (const JobStatus::Rank& rank : job.ranks) {
      const bool has_waited = rank.waited_seconds >= kNotableSeconds;
      if (has_waited && 2 * ++waiters[rank.waits_in] >= job.ranks.size() && stuck_in.empty()) stuck_in = rank.waits_in;
    }
  }

  double step = 0;
  double step_seconds = 0;
  double memory_bytes = 0;
  bool is_running = true;
  std::string stuck_in;  ///< Where at least half have waited for some time.
};

/// By severity; empty for what is not so.
std::array<std::string, 8> notes_on(const JobStatus& job, const JobStatus::Rank& rank, const TypicalRank& typical) {
  const auto note_if = [](bool holds, std::string note) { return holds ? std::move(note) : std::string(); };
  std::string gpu_problem;
  for (const JobStatus::Gpu& gpu : job.gpus_of(rank)) gpu_problem = gpu_problem.empty() ? gpu.problem : gpu_problem;
  const double steps_behind = typical.step - rank.step.value_or(typical.step);
  const double memory_bytes = rank.memory_bytes.value_or(0);
  return {note_if(rank.state == "unknown", "its host does not answer"),
          note_if(rank.state == "stopped", "stopped"),
          gpu_problem,
          note_if(rank.state == "exited" && typical.is_running, "exited"),
          note_if(!typical.stuck_in.empty() && rank.waits_in != typical.stuck_in, "the others wait for it"),
          note_if(rank.is_straggler, straggler_note(rank)),
          note_if(steps_behind > 1 && steps_behind * typical.step_seconds > kNotableSeconds,
                  fmt::format("{:.0f} steps behind", steps_behind)),
          note_if(memory_bytes > 1.5 * typical.memory_bytes + kNotableBytes,
                  "most ranks need " + memory_text(typical.memory_bytes))};
}

}  // namespace

std::vector<Outlier> find_outliers(const JobStatus& job) {
  const TypicalRank typical(job);
  std::vector<Outlier> outliers;
  for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
    const auto notes = notes_on(job, job.ranks[rank], typical);
    const auto* worst = std::ranges::find_if_not(notes, &std::string::empty);
    if (worst != notes.end()) outliers.push_back({rank, static_cast<int>(worst - notes.begin()), *worst});
  }
  std::ranges::stable_sort(outliers, {}, &Outlier::severity);
  return outliers;
}

}  // namespace hvdrun
