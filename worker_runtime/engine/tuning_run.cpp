#include "worker_runtime/engine/tuning_run.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/earlier_files.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "worker_runtime/tuning/trial_log.hpp"

namespace hvd::detail {
namespace {

/// A program whose names never come again has no steps, and must not fill the memory.
constexpr std::size_t kMaxOperationsInAStep = 1 << 16;

Autotuner make_tuner(const Tunables& tunables, const HierarchicalCollectives& collectives) {
  const SharedTunables& shared = tunables.shared;
  TunedSettings initial{.fusion_bytes = shared.fusion_bytes,
                        .cycle_ms = tunables.cycle_ms(collectives.topology().host_count() > 1),
                        .cache = shared.cache_capacity > 0};
  std::vector<TunedParameter> parameters = tunables.unset_parameters;
  collectives.describe_algorithms(initial, parameters);
  return {initial, std::move(parameters), tunables.autotune_rules};
}

std::size_t identity_of(const Agreed& agreed) {
  const Decision& decision = *agreed.decision;
  return decision.name.empty() ? decision.signature.bytes() : std::hash<std::string>()(decision.name);
}

}  // namespace

TuningRun::TuningRun(const Tunables& tunables, const HierarchicalCollectives& collectives,
                     const ProgressWriter& progress_writer, Log log)
    : tuner_(make_tuner(tunables, collectives)),
      progress_writer_(progress_writer),
      log_(log),
      log_file_(tunables.autotune_log) {}

void TuningRun::warn_if_unfinished() const {
  if (tuner_.is_finished()) return;
  log_.write(LogLevel::warning,
             fmt::format("autotuning has not finished, after {}. It needs more steps with collectives of the "
                         "whole job, or a lower --autotune-steps-per-sample",
                         common::counted(tuner_.trials().size(), "trial")));
}

std::optional<TunedSettings> TuningRun::observe(std::span<const Agreed> agreed) {
  if (tuner_.is_finished() || agreed.empty()) return std::nullopt;
  const bool has_sample =
      begins_step(agreed) && tuner_.begin_step(static_cast<double>(protocol::precise_instant()) / 1e3);
  for (const Agreed& one : agreed) tuner_.add_bytes(one.decision->signature.bytes());
  if (!has_sample) return std::nullopt;
  write_log();
  const TunedSettings& next = tuner_.settings();
  log_.write(tuner_.is_finished() ? LogLevel::info : LogLevel::debug,
             fmt::format("autotuning {} fusion {} MiB, cycle {} ms, hierarchical allreduce {:d}, torus {:d}, "
                         "hierarchical allgather {:d}, cache {:d}",
                         tuner_.is_finished() ? "has chosen" : "tries",
                         static_cast<double>(next.fusion_bytes) / (1 << 20), next.cycle_ms, next.hierarchical_allreduce,
                         next.torus_allreduce, next.hierarchical_allgather, next.cache));
  return next;
}

bool TuningRun::begins_step(std::span<const Agreed> agreed) {
  const std::uint64_t done = progress_writer_.page().steps_done.get();
  if (done > 0 || progress_writer_.in_step()) {
    const bool is_new = done != steps_done_;
    steps_done_ = done;
    return is_new;
  }
  const bool recurs = std::any_of(agreed.begin(), agreed.end(),
                                  [this](const Agreed& one) { return seen_in_step_.contains(identity_of(one)); });
  if (recurs || seen_in_step_.size() > kMaxOperationsInAStep) seen_in_step_.clear();
  for (const Agreed& one : agreed) seen_in_step_.insert(identity_of(one));
  return recurs;
}

void TuningRun::write_log() {
  if (log_file_.empty()) return;
  try {
    if (!has_written_log_) common::keep_earlier_files({log_file_});
    has_written_log_ = true;
    const int error = replace_file(log_file_, trial_log(tuner_.trials()));
    if (error != 0) throw std::system_error(error, std::generic_category());
  } catch (const std::system_error& error) {
    log_.write(LogLevel::warning, fmt::format("--autotune-log-file: cannot write {}: {}. Tuning goes on without it",
                                              common::quote(log_file_), error.code().message()));
    log_file_.clear();
  }
}

}  // namespace hvd::detail
