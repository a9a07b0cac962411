#include "worker_runtime/tuning/autotuner.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "worker_runtime/tuning/median.hpp"

namespace hvd::detail {
namespace {

constexpr std::size_t kWindowsPerSample = 5;
constexpr std::size_t kSamplesOfTheBest = 3;

// Whole MiB, which --fusion-threshold-mb can repeat. Both act by their order of magnitude.
constexpr std::array<double, 13> kFusionMib = {0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};
constexpr std::array<double, 16> kCycleMs = {0.1, 0.2, 0.3, 0.5, 0.7, 1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100};
constexpr double kMib = 1 << 20;

double position_among(std::span<const double> levels, double value) {
  const auto index = std::lower_bound(levels.begin(), levels.end() - 1, value) - levels.begin();
  return static_cast<double>(index) / static_cast<double>(levels.size() - 1);
}

double level_at(std::span<const double> levels, double position) {
  return levels[std::lround(position * static_cast<double>(levels.size() - 1))];
}

bool TunedSettings::*switch_of(TunedParameter parameter) {
  if (parameter == TunedParameter::hierarchical_allreduce) return &TunedSettings::hierarchical_allreduce;
  if (parameter == TunedParameter::torus_allreduce) return &TunedSettings::torus_allreduce;
  return parameter == TunedParameter::cache ? &TunedSettings::cache : &TunedSettings::hierarchical_allgather;
}

std::vector<int> levels_of(const std::vector<TunedParameter>& parameters) {
  std::vector<int> levels(parameters.size());
  std::transform(parameters.begin(), parameters.end(), levels.begin(), [](TunedParameter parameter) {
    return static_cast<int>(parameter == TunedParameter::fusion  ? kFusionMib.size()
                            : parameter == TunedParameter::cycle ? kCycleMs.size()
                                                                 : 2);
  });
  return levels;
}

}  // namespace

Autotuner::Autotuner(TunedSettings initial, std::vector<TunedParameter> parameters, AutotuneRules rules,
                     std::uint64_t seed)
    : settings_(initial),
      parameters_(std::move(parameters)),
      rules_(rules),
      search_(levels_of(parameters_), rules.noise, seed) {}

bool Autotuner::begin_step(double microseconds) {
  if (is_finished_) return false;
  // A window without traffic, such as one in an evaluation, says nothing.
  if (window_began_ && (++steps_ < rules_.steps_per_sample || bytes_ == 0)) return false;
  if (window_began_) windows_.push_back(static_cast<double>(bytes_) / std::max(microseconds - *window_began_, 1e-3));
  window_began_ = microseconds;
  bytes_ = steps_ = 0;
  if (windows_.size() < kWindowsPerSample) return false;
  const double score = median(std::exchange(windows_, {}));
  if (rules_.warmup_samples > 0) {
    --rules_.warmup_samples;
    return false;
  }
  add_sample(score);
  choose_next();
  // The step in which the settings change is not typical of either.
  window_began_.reset();
  return true;
}

void Autotuner::add_sample(double score) {
  ++samples_;
  search_.add(point_of(settings_), score);
  const auto known = std::ranges::find(trials_, settings_, &Trial::settings);
  Trial& trial = known != trials_.end() ? *known : trials_.emplace_back(Trial{settings_});
  trial.samples.push_back(score);
  trial.score = median(trial.samples);
}

void Autotuner::choose_next() {
  if (samples_ <= rules_.max_samples && !parameters_.empty()) {
    settings_ = settings_at(search_.propose());
    return;
  }
  const Trial& leader = *std::ranges::max_element(trials_, {}, &Trial::score);
  settings_ = leader.settings;
  is_finished_ = trials_.size() == 1 || leader.samples.size() >= kSamplesOfTheBest;
}

Point Autotuner::point_of(const TunedSettings& settings) const {
  Point point(parameters_.size());
  std::transform(parameters_.begin(), parameters_.end(), point.begin(), [&](TunedParameter parameter) {
    if (parameter == TunedParameter::fusion)
      return position_among(kFusionMib, static_cast<double>(settings.fusion_bytes) / kMib);
    if (parameter == TunedParameter::cycle) return position_among(kCycleMs, settings.cycle_ms);
    return settings.*switch_of(parameter) ? 1.0 : 0.0;
  });
  return point;
}

TunedSettings Autotuner::settings_at(const Point& point) const {
  TunedSettings settings = settings_;
  for (std::size_t axis = 0; axis < parameters_.size(); ++axis) {
    if (parameters_[axis] == TunedParameter::fusion) {
      settings.fusion_bytes = static_cast<std::uint64_t>(level_at(kFusionMib, point[axis]) * kMib);
    } else if (parameters_[axis] == TunedParameter::cycle) {
      settings.cycle_ms = level_at(kCycleMs, point[axis]);
    } else {
      settings.*switch_of(parameters_[axis]) = point[axis] > 0.5;
    }
  }
  return settings;
}

}  // namespace hvd::detail
