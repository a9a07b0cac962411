#pragma once

#include <span>
#include <unordered_set>

#include "worker_runtime/cpu/hierarchical_collectives.hpp"
#include "worker_runtime/negotiation/negotiation.hpp"
#include "worker_runtime/progress/progress_writer.hpp"

namespace hvd::detail {

/// Feeds an Autotuner from the world's rounds, on rank 0, and writes its log. One thread at a time calls it.
///
/// A step is a hvd::Step. In a program that marks none, it ends when an operation comes again.
class TuningRun {
 public:
  TuningRun(const Tunables& tunables, const HierarchicalCollectives& collectives, const ProgressWriter& progress_writer,
            Log log);

  /// At the start of a job. After a change of the ranks, the former log stays in place until there is a new
  /// trial, and is then kept beside this one.
  void write_log();
  /// At the end of the session.
  void warn_if_unfinished() const;

  /// Before the operations are carried out. Returns settings that all ranks are to change to.
  std::optional<TunedSettings> observe(std::span<const Agreed> agreed);

 private:
  bool begins_step(std::span<const Agreed> agreed);

  Autotuner tuner_;
  const ProgressWriter& progress_writer_;
  Log log_;
  std::string log_file_;
  bool has_written_log_ = false;
  std::uint64_t steps_done_ = 0;
  std::unordered_set<std::size_t> seen_in_step_;
};

}  // namespace hvd::detail
