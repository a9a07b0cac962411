// Rank 0's side of autotuning. It only decides: the caller reports the traffic and the time, and broadcasts the
// settings.
//
// A sample is the median throughput of five windows of steps. After the warm-up, one sample is taken of the initial
// settings and of each that the search proposes. The winner of so many noisy samples is likely to have been lucky, so
// the leader is then sampled again, until one stays ahead.
#pragma once

#include <optional>

#include "worker_runtime/tuning/bayesian_search.hpp"
#include "worker_runtime/tuning/trial.hpp"

namespace hvd::detail {

enum class TunedParameter : std::uint8_t {
  fusion,
  cycle,
  hierarchical_allreduce,
  torus_allreduce,
  hierarchical_allgather,
  cache
};

struct AutotuneRules {
  std::uint64_t warmup_samples = 3;
  std::uint64_t steps_per_sample = 10;
  std::uint64_t max_samples = 20;  ///< Besides that of the initial settings.
  double noise = 0.8;
};

class Autotuner {
 public:
  /// It changes only these parameters.
  Autotuner(TunedSettings initial, std::vector<TunedParameter> parameters, AutotuneRules rules, std::uint64_t seed = 1);

  void add_bytes(std::uint64_t bytes) { bytes_ += bytes; }
  /// A step begins. Returns whether a sample has been added to trials(), after which settings() may differ.
  bool begin_step(double microseconds);

  const TunedSettings& settings() const { return settings_; }
  bool is_finished() const { return is_finished_; }
  const std::vector<Trial>& trials() const { return trials_; }

 private:
  void add_sample(double score);
  void choose_next();
  Point point_of(const TunedSettings& settings) const;
  TunedSettings settings_at(const Point& point) const;

  TunedSettings settings_;
  std::vector<TunedParameter> parameters_;
  AutotuneRules rules_;
  BayesianSearch search_;
  std::vector<Trial> trials_;
  std::uint64_t samples_ = 0;
  bool is_finished_ = false;

  std::optional<double> window_began_;
  std::uint64_t bytes_ = 0;
  std::uint64_t steps_ = 0;
  std::vector<double> windows_;
};

}  // namespace hvd::detail
