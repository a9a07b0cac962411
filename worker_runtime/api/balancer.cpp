#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <hvd/balancer.hpp>
#include <numeric>

#include "worker_runtime/api/session_state.hpp"
#include "worker_runtime/tuning/batch_shares.hpp"

namespace hvd {
namespace {

constexpr std::size_t kStepsPerExchange = 4;

double seconds_of(std::chrono::duration<double> time) {
  if (!std::isfinite(time.count()) || time.count() < 0)
    throw UsageError("BatchBalancer::report needs a time of 0 or more");
  return time.count();
}

}  // namespace

struct BatchBalancer::State {
  /// A clock that stands still during waits for peers.
  double own_seconds() const {
    return static_cast<double>(protocol::precise_instant() - session.progress_writer.waited_ns()) / 1e9;
  }

  void exchange(std::size_t batch_size) {
    const std::array own = {estimate.cost().seconds, estimate.cost().overhead, static_cast<double>(batch_size),
                            static_cast<double>(max_count)};
    const std::vector<double> all = session.world.allgather(std::span(own), {.name = "hvd.balancer"});
    costs.clear();
    for (std::size_t i = 0; i < all.size(); i += own.size()) {
      if (all[i + 2] != own[2]) throw UsageError("BatchBalancer::next: the ranks differ in the batch size");
      costs.push_back({all[i], all[i + 1], static_cast<std::size_t>(all[i + 3])});
    }
    counts.clear();
  }

  detail::SessionState& session;
  detail::CostEstimate estimate{};
  int generation = -1;
  std::size_t steps = 0;  ///< In this generation.
  std::vector<detail::Cost> costs{};
  std::vector<std::size_t> counts{};

  std::size_t max_count = detail::Cost::kNoLimit;
  bool measures = true;
  std::size_t own_count = 0;
  double began = 0;
  std::optional<double> reported{};
};

BatchBalancer::BatchBalancer(Session& session) : state_(new State{detail::SessionState::of(session)}) {
  state_->session.progress_writer.time_all_waits();
}

BatchBalancer::~BatchBalancer() = default;

BatchBalancer::Share BatchBalancer::next(std::size_t batch_size) {
  if (batch_size == 0) throw UsageError("a batch needs at least one sample");
  State& state = *state_;
  state.session.process.require("BatchBalancer");
  const int generation = state.session.membership->generation();
  if (state.generation != generation) {
    state.generation = generation;
    state.steps = 0;
  }
  if (state.steps > 0 && state.measures)
    state.estimate.add(state.reported.value_or(state.own_seconds() - state.began), state.own_count);
  if (state.steps % kStepsPerExchange == 0) state.exchange(batch_size);
  ++state.steps;

  if (std::reduce(state.counts.begin(), state.counts.end()) != batch_size) {
    std::size_t room = 0;
    for (const detail::Cost& cost : state.costs) room += cost.max_samples;
    if (room < batch_size)
      throw UsageError(fmt::format("a batch has {} samples, but the ranks' limits add up to {}", batch_size, room));
    state.counts = detail::split_batch(batch_size, state.costs);
  }
  const auto own = state.counts.begin() + state.session.world.rank();
  state.own_count = *own;
  state.reported.reset();
  state.began = state.own_seconds();
  return {std::reduce(state.counts.begin(), own), *own, static_cast<double>(*own) / static_cast<double>(batch_size)};
}

void BatchBalancer::report(std::chrono::duration<double> time) { state_->reported = seconds_of(time); }

void BatchBalancer::report(std::chrono::duration<double> time, std::size_t count) {
  state_->estimate.add(seconds_of(time), count);
  state_->measures = false;
}

void BatchBalancer::limit(std::size_t max_count) {
  if (max_count == 0) throw UsageError("BatchBalancer::limit needs room for at least one sample");
  state_->max_count = std::min(max_count, detail::Cost::kNoLimit);
}

const std::vector<std::size_t>& BatchBalancer::counts() const { return state_->counts; }

}  // namespace hvd
