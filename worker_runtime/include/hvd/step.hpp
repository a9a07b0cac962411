#pragma once

#include <cstddef>
#include <exception>
#include <hvd/export.hpp>
#include <hvd/session.hpp>

namespace hvd {

/// Marks one training step, for as long as it lives. hvdrun holds the first to --first-iter-timeout and each later one
/// to --timeout. The session must outlive it.
class HVD_API Step {
 public:
  /// Throws UsageError if another step is open.
  explicit Step(Session& session);
  ~Step();
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// Adds to the samples that this rank has worked on in the step, for --profile.
  void count_samples(std::size_t samples) { samples_ += samples; }
  /// The step then does not count as done, as when an exception ends it.
  void discard() { is_discarded_ = true; }

 private:
  Session& session_;
  std::size_t samples_ = 0;
  bool is_discarded_ = false;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// Marks work that may take any time, such as an evaluation or a checkpoint. While one lives on any rank, the step
/// limits and the stall check are held for the whole job; they then count from zero. The session must outlive it.
class HVD_API LongPhase {
 public:
  explicit LongPhase(Session& session);
  ~LongPhase();
  LongPhase(const LongPhase&) = delete;
  LongPhase& operator=(const LongPhase&) = delete;

 private:
  Session& session_;
};

}  // namespace hvd
