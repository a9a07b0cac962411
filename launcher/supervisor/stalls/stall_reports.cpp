#include "launcher/supervisor/stalls/stall_reports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/text.hpp"

namespace hvdrun {
namespace {

using wire::ProcessState;

constexpr std::size_t kCulpritsDescribed = 4;
constexpr std::size_t kStacksShown = 4;
constexpr std::size_t kFramesShown = 12;
constexpr double kBusyCores = 0.2;

std::string step_text(const wire::RankStatus& view) {
  const protocol::StepProgress& steps = view.progress.steps;
  if (view.step_source == wire::StepSource::none || view.state == ProcessState::exited) return "";
  if (view.step_source == wire::StepSource::heartbeat && steps.done == 0)
    return ", with no hvd::Session and no line in HVD_HEARTBEAT yet";
  if (!steps.current) return fmt::format(", after step {}", steps.done);
  return fmt::format(", in step {} for {}", steps.done + 1, duration_text(*steps.current));
}

/// "sleeping in step 206, waiting for its DataLoader, at train.py:88 in main".
std::string python_state(const wire::RankStatus& view, const wire::PythonPosition& position) {
  const std::uint64_t done = view.progress.steps.done;
  std::string text =
      state_name(view.state) + (done > 0 ? fmt::format(" in step {}", done + 1) : " before its first step");
  if (position.holds_gil) text += ", holding the GIL";
  if (!position.activity.empty() && !position.is_outdated) text += ", " + printable(position.activity);
  if (!position.location.empty())
    text += (position.is_outdated ? ", last seen at " : ", at ") + printable(position.location, 1000);
  return text;
}

/// What a rank has done in place of one of torch.distributed's collectives; empty if it has only not come to it.
std::string deviation_of(const wire::RankStatus& view, const RankStatuses& views, const Diagnosis& diagnosis) {
  const protocol::PendingOperation* other = awaited_operation(view.progress);
  const std::uint64_t steps = view.progress.steps.done;
  const auto is_behind = [&](int rank) {
    const wire::RankStatus& waiter = views[rank].value();
    return waiter.step_source == view.step_source && waiter.progress.steps.done + 1 == steps;
  };
  if (other != nullptr && other->label == diagnosis.operation && other->arguments != diagnosis.arguments) {
    const auto size_in = [](const std::string& arguments) { return arguments.substr(0, arguments.find(',')); };
    return fmt::format("it gave {} another {}: {}, where the others gave {}", other->label,
                       size_in(other->arguments) == size_in(diagnosis.arguments) ? "root" : "size",
                       printable(other->arguments), printable(diagnosis.arguments));
  }
  if (!diagnosis.waiting.empty() && std::ranges::all_of(diagnosis.waiting, is_behind)) {
    return fmt::format(
        "it has skipped {}, to judge by its steps: it has finished step {}, which the others are still in{}",
        diagnosis.operation, steps, other != nullptr ? ", and waits in " + other->label : "");
  }
  if (other == nullptr) return "";
  return fmt::format("it has called a different collective, {}: it skipped this one, or the ranks' code paths differ",
                     other->label);
}

std::string suggestion_for(const wire::RankStatus& view, const RankStatuses& views, const Diagnosis& diagnosis) {
  if (view.state == ProcessState::starting) return "its process has not been started yet";
  if (view.state == ProcessState::exited) return "it has exited without taking part";
  if (view.state == ProcessState::stopped) {
    return "a signal or a debugger has stopped it; SIGCONT would let it go on";
  }
  if (diagnosis.operation == "init_process_group") {
    return view.python ? "it has not reached init_process_group"
                       : "it has not reached init_process_group, or not yet imported torch";
  }
  if (std::string deviation = diagnosis.sequence > 0 ? deviation_of(view, views, diagnosis) : ""; !deviation.empty())
    return deviation;
  if (waits_for_own_stream(view.progress))
    return "its GPU is still at the work that came before in the buffer's stream";
  if (const protocol::PendingOperation* other = awaited_operation(view.progress)) {
    return fmt::format("it has gone on to a different collective, {}: the ranks' code paths differ", other->label);
  }
  if (view.state == ProcessState::in_kernel) return "it is stuck in the kernel, as on a disk, a file server or a GPU";
  if (view.cpu_load >= kBusyCores || (view.cpu_load > 0 && view.state == ProcessState::running))
    return "it is still computing";
  return "it is not computing, so it waits for something else, such as data, a lock or a GPU";
}

std::string culprit_lines(const Placement& placement, int rank, const RankStatuses& views, const Diagnosis& diagnosis) {
  const std::string who = placement.rank_label(rank);
  const std::optional<wire::RankStatus>& view = views[rank];
  if (!view) return fmt::format("\n  {}: its host does not answer", who);
  const std::string suggestion = suggestion_for(*view, views, diagnosis);
  if (view->python) return fmt::format("\n  {}: {}\n    {}", who, python_state(*view, *view->python), suggestion);
  if (view->pid == 0) return fmt::format("\n  {}: {}", who, suggestion);
  const std::vector<std::string>& finished = view->progress.finished;
  return fmt::format("\n  {} (pid {}): {}, {:.0f}% CPU{}{}\n    {}", who, view->pid, state_name(view->state),
                     100 * view->cpu_load, step_text(*view),
                     finished.empty() ? "" : "; last finished " + printable(join(finished, ", "), 500), suggestion);
}

/// ", at train.py:93 in main", if that is where all the ranks that wait are.
std::string common_location(const RankStatuses& views, const std::vector<int>& ranks) {
  const auto location_of = [&](int rank) {
    return views[rank].value().python.value_or(wire::PythonPosition{}).location;
  };
  const std::string first = location_of(ranks.front());
  const bool is_common = std::ranges::all_of(ranks, [&](int rank) { return location_of(rank) == first; });
  return is_common && !first.empty() ? ", at " + printable(first, 1000) : "";
}

bool is_mpi_call(std::string_view frame) {
  return frame.starts_with("MPI_") || frame.starts_with("PMPI_") || frame.starts_with("ompi_");
}

/// Without what lies inside a call of libhvd or MPI, where ranks that wait alike differ from moment to moment.
std::vector<std::string> own_frames(const wire::RankStack& stack) {
  const auto is_call = [](const std::string& frame) { return is_mpi_call(frame) || frame.starts_with("hvd::"); };
  // elastic::run lies outside the program's training loop.
  const auto is_run = [](const std::string& frame) {
    return frame.starts_with("hvd::elastic::run") || frame.starts_with("hvd::detail::ElasticState::run");
  };
  const auto loop = std::make_reverse_iterator(std::ranges::find_if(stack.frames, is_run));
  const auto outermost = std::find_if(loop, stack.frames.rend(), is_call);
  return outermost == stack.frames.rend() ? stack.frames : std::vector(std::prev(outermost.base()), stack.frames.end());
}

std::string frame_lines(std::vector<std::string> frames, std::size_t limit) {
  const auto are_unnamed = [](const std::string& a, const std::string& b) { return a == "??" && b == "??"; };
  frames.erase(std::unique(frames.begin(), frames.end(), are_unnamed), frames.end());
  std::string text;
  for (std::size_t frame = 0; frame < std::min(frames.size(), limit); ++frame) {
    text += fmt::format("  | {}\n", printable(frames[frame]));
  }
  return frames.size() > limit ? fmt::format("{}  | and {} more\n", text, frames.size() - limit) : text;
}

using StackGroups = std::vector<std::pair<std::vector<int>, std::vector<std::string>>>;

/// The ranks of each distinct stack, the rarest first.
StackGroups group_stacks(const std::vector<wire::RankStack>& stacks) {
  std::map<std::vector<std::string>, std::vector<int>> ranks_by_frames;
  for (const wire::RankStack& stack : stacks) {
    if (!stack.frames.empty()) ranks_by_frames[own_frames(stack)].push_back(stack.rank);
  }
  StackGroups groups;
  for (auto& [frames, ranks] : ranks_by_frames) {
    std::ranges::sort(ranks);
    groups.emplace_back(ranks, frames);
  }
  std::ranges::sort(groups, [](const auto& a, const auto& b) {
    return std::pair(a.first.size(), a.first.front()) < std::pair(b.first.size(), b.first.front());
  });
  return groups;
}

}  // namespace

std::string duration_text(double seconds) {
  return seconds < 10 ? fmt::format("{:.2g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

std::string ranks_text(const std::vector<int>& ranks) {
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", number_ranges(ranks));
}

std::string state_name(ProcessState state) {
  constexpr std::array kNames = {"starting", "running", "sleeping", "uninterruptible", "stopped", "exited"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::string stall_headline(const Placement& placement, const Diagnosis& diagnosis, double seconds) {
  if (diagnosis.operation.empty()) {
    return fmt::format("{} {} been stopped for {}", placement.ranks_label(diagnosis.culprits),
                       diagnosis.culprits.size() == 1 ? "has" : "have", duration_text(seconds));
  }
  if (diagnosis.culprits.empty()) {
    return fmt::format("{} has not ended in {}, although no rank is missing", diagnosis.operation,
                       duration_text(seconds));
  }
  return fmt::format("{} has waited {} for {}", diagnosis.operation, duration_text(seconds),
                     placement.ranks_label(diagnosis.culprits));
}

std::string diagnosis_details(const Placement& placement, const RankStatuses& views, const Diagnosis& diagnosis) {
  std::string text;
  const std::vector<int>& culprits = diagnosis.culprits;
  for (std::size_t i = 0; i < std::min(culprits.size(), kCulpritsDescribed); ++i) {
    text += culprit_lines(placement, culprits[i], views, diagnosis);
  }
  if (culprits.size() > kCulpritsDescribed) {
    text += fmt::format("\n  and {} more, which hvdrun --status shows", culprits.size() - kCulpritsDescribed);
  }
  if (!diagnosis.waiting.empty()) {
    text += fmt::format("\n  waiting in {}: {}{}", diagnosis.operation, printable(ranks_text(diagnosis.waiting)),
                        common_location(views, diagnosis.waiting));
  }
  if (diagnosis.is_tie) text += "\n  as many ranks are on each side, so either may be the one that went astray";
  if (culprits.empty() && diagnosis.is_in_nccl) {
    text += "\n  it is stuck in NCCL, so a GPU or a link may have failed; NCCL_DEBUG=INFO shows the connections";
  } else if (culprits.empty() && !diagnosis.operation.empty()) {
    text += "\n  the network between the hosts, or the backend, may have failed; hvdrun --check-hosts tests the paths";
  }
  return text;
}

std::string stacks_report(const Placement& placement, const std::vector<wire::RankStack>& stacks, StackDetail detail) {
  const bool is_whole = detail == StackDetail::whole;
  const std::size_t limit = is_whole ? stacks.size() : kStacksShown;
  std::map<std::string, std::vector<int>> ranks_by_problem;
  for (const wire::RankStack& stack : stacks) {
    if (stack.frames.empty()) ranks_by_problem[stack.problem].push_back(stack.rank);
  }
  const StackGroups groups = group_stacks(stacks);
  std::string text;
  for (std::size_t i = 0; i < std::min(groups.size(), limit); ++i) {
    const auto& [ranks, frames] = groups[i];
    const bool is_odd = i == 0 && groups.size() > 1 && ranks.size() < groups[1].first.size();
    text += fmt::format("the stack of {}{}:\n", is_odd ? placement.ranks_label(ranks) : ranks_text(ranks),
                        is_odd ? ", which differs from the others" : "");
    text += frame_lines(frames, is_whole ? frames.size() : kFramesShown);
  }
  if (groups.size() > limit) text += fmt::format("and {} other stacks\n", groups.size() - limit);
  for (auto& [problem, ranks] : ranks_by_problem) {
    std::ranges::sort(ranks);
    text += fmt::format("no stack of {}: {}\n", ranks_text(ranks), printable(problem));
  }
  return text;
}

std::vector<int> outlier_ranks(const std::vector<wire::RankStack>& stacks) {
  const StackGroups groups = group_stacks(stacks);
  std::vector<int> odd;
  for (std::size_t i = 0; i + 1 < groups.size(); ++i)
    odd.insert(odd.end(), groups[i].first.begin(), groups[i].first.end());
  std::ranges::sort(odd);
  return !groups.empty() && odd.size() < groups.back().first.size() ? odd : std::vector<int>();
}

bool is_inside_mpi(const wire::RankStack& stack) { return std::ranges::any_of(stack.frames, is_mpi_call); }

}  // namespace hvdrun
