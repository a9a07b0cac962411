#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "tests/unit/catch.hpp"
#include "worker_runtime/session/tunables.hpp"
#include "worker_runtime/tuning/autotuner.hpp"
#include "worker_runtime/tuning/batch_shares.hpp"
#include "worker_runtime/tuning/trial_log.hpp"

using namespace hvd::detail;

namespace {

using Counts = std::vector<std::size_t>;

double bump(const Point& x, double first, double second, double width) {
  return std::exp(-(std::pow(x[0] - first, 2) + std::pow(x[1] - second, 2)) / (2 * width * width));
}

/// Each has values from about 0 to 1.
struct KnownFunction {
  std::string name;
  std::vector<int> levels;
  std::function<double(const Point&)> value;
};

/// How far below 1 the point with the best of 21 noisy scores truly is, on average.
double mean_regret(const KnownFunction& function, double assumed_noise, bool at_random) {
  constexpr int kRuns = 60;
  double regret = 0;
  for (int seed = 0; seed < kRuns; ++seed) {
    std::mt19937 random(seed);
    BayesianSearch search(function.levels, assumed_noise, seed);
    std::pair best(-1.0, 0.0);
    for (int sample = 0; sample < 21; ++sample) {
      Point point;
      for (const int levels : function.levels) point.push_back(static_cast<double>(random() % levels) / (levels - 1));
      if (!at_random) point = search.propose();
      const double score = function.value(point) + std::normal_distribution(0.0, 0.03)(random);
      search.add(point, score);
      best = std::max(best, {score, function.value(point)});
    }
    regret += (1 - best.second) / kRuns;
  }
  return regret;
}

/// Returns the number of steps that it took.
int run_to_the_end(Autotuner& tuner, const std::function<double(const TunedSettings&)>& step_time) {
  int steps = 0;
  for (double now = 0; !tuner.is_finished(); ++steps) {
    tuner.begin_step(now);
    tuner.add_bytes(1000);
    now += step_time(tuner.settings());
  }
  return steps;
}

/// Ranks whose steps take `cost(rank, step)` for a sample, under noise and outliers. Returns the shares of each step.
std::vector<Counts> balance(std::size_t ranks, int steps, unsigned seed,
                            const std::function<double(std::size_t, int)>& cost, double overhead = 0) {
  std::mt19937 random(seed);
  std::vector<CostEstimate> estimates(ranks);
  std::vector<Counts> history;
  for (int step = 0; step < steps; ++step) {
    std::vector<Cost> costs(ranks);
    std::ranges::transform(estimates, costs.begin(), &CostEstimate::cost);
    const Counts& counts = history.emplace_back(split_batch(256, costs));
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const double noise = std::lognormal_distribution(0.0, 0.15)(random) * (random() % 50 == 0 ? 10 : 1);
      estimates[rank].add(cost(rank, step) * (static_cast<double>(counts[rank]) + overhead) * noise, counts[rank]);
    }
  }
  return history;
}

}  // namespace

TEST_CASE("autotuning: the process passes through exact values, and is unsure far from them") {
  const std::vector<Point> points = {{0.0}, {0.1}, {0.2}};
  const GaussianProcess process(points, std::vector{-1.0, 1.0, 0.0}, 0);
  CHECK(std::abs(process.at({0.1}).mean - 1) < 1e-3);
  CHECK(process.at({0.1}).deviation < 0.01);
  CHECK(process.at({1.0}).deviation > 0.9);
}

TEST_CASE("autotuning: the search beats random search on known noisy functions") {
  const auto function = GENERATE(
      KnownFunction{"a hill", {33, 33}, [](const Point& x) { return bump(x, 0.75, 0.25, 0.2); }},
      KnownFunction{"two hills",
                    {33, 33},
                    [](const Point& x) { return std::max(bump(x, 0.25, 0.75, 0.2), 0.6 * bump(x, 0.8, 0.2, 0.2)); }},
      KnownFunction{"a hill and three switches", {33, 33, 2, 2, 2}, [](const Point& x) {
                      return bump(x, 0.5, 0.75, 0.35) * (0.6 + 0.4 * x[2]) * (1 - 0.3 * x[3]);
                    }});
  const double noise = GENERATE(0.1, AutotuneRules().noise);
  const double ours = mean_regret(function, noise, false);
  const double by_chance = mean_regret(function, noise, true);
  INFO(function.name << ", assuming " << noise);
  CHECK(ours < 0.6 * by_chance);
}

TEST_CASE("autotuning: samples, windows and the warm-up") {
  const TunedSettings initial{.fusion_bytes = 12345, .cycle_ms = 5, .cache = true};
  Autotuner tuner(initial, {TunedParameter::cache}, {.warmup_samples = 2, .steps_per_sample = 3, .max_samples = 1});
  const int steps = run_to_the_end(tuner, [](const TunedSettings& settings) { return settings.cache ? 100 : 50; });
  // Two of warm-up, two of the search, and two more of the winner.
  CHECK(steps == 6 * 5 * 3 + 4);
  CHECK(tuner.settings() == TunedSettings{.fusion_bytes = 12345, .cycle_ms = 5});
  CHECK(trial_log(tuner.trials())
            .ends_with(",score\n0,0,0,1,5,0.011773109436035156,10\n0,0,0,0,5,0.011773109436035156,20\n0,0,0,0,5,0."
                       "011773109436035156,20\n"));
}

TEST_CASE("the cycle time is shorter between hosts, unless it is set") {
  const auto within_and_between_hosts = [](const hvd::common::Environment& variables) {
    const Tunables tunables = read_tunables(variables);
    return std::pair(tunables.cycle_ms(false), tunables.cycle_ms(true));
  };
  CHECK(within_and_between_hosts({}) == std::pair(1.0, 0.2));
  CHECK(within_and_between_hosts({{"HOROVOD_CYCLE_TIME", "0"}}) == std::pair(0.0, 0.0));
  CHECK(within_and_between_hosts({{"HOROVOD_AUTOTUNE", "1"}}) == std::pair(1.0, 0.2));
  CHECK(within_and_between_hosts({{"HOROVOD_AUTOTUNE", "1"}, {"HOROVOD_CYCLE_TIME", "3"}}) == std::pair(3.0, 3.0));
}

TEST_CASE("autotuning: the assumed noise steers the search") {
  const auto log_assuming = [](const char* noise) {
    const Tunables tunables =
        read_tunables({{"HOROVOD_AUTOTUNE", "1"}, {"HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", noise}});
    Autotuner tuner({.cycle_ms = 5}, {TunedParameter::fusion, TunedParameter::cycle}, tunables.autotune_rules);
    run_to_the_end(tuner, [](const TunedSettings& settings) { return 10 + std::abs(settings.cycle_ms - 2); });
    return trial_log(tuner.trials());
  };
  CHECK(log_assuming("1") == log_assuming("1"));
  CHECK(log_assuming("0.01") != log_assuming("1"));
}

TEST_CASE("autotuning: a lucky sample does not win") {
  Autotuner tuner({.cache = true}, {TunedParameter::cache},
                  {.warmup_samples = 0, .steps_per_sample = 1, .max_samples = 1});
  int lucky_steps = 7;
  run_to_the_end(tuner, [&](const TunedSettings& settings) {
    return settings.cache ? 100 : lucky_steps-- > 0 ? 90 : 200;
  });
  CHECK(tuner.settings().cache);
}

TEST_CASE("autotuning: with nothing to turn, or scores that are all equal, it ends") {
  Autotuner fixed({}, {}, {});
  run_to_the_end(fixed, [](const TunedSettings&) { return 1; });
  CHECK(fixed.trials().size() == 1);
  Autotuner flat({.cycle_ms = 5}, {TunedParameter::cycle, TunedParameter::cache},
                 {.steps_per_sample = 0, .max_samples = 120, .noise = 0});
  run_to_the_end(flat, [](const TunedSettings&) { return 1; });
  CHECK(flat.trials().size() == 32);
}

TEST_CASE("balancer: shares add up, none is zero, and no move would shorten the step") {
  CHECK(split_batch(64, std::vector<Cost>(3)) == Counts{22, 21, 21});
  CHECK(split_batch(100, std::vector<Cost>{{1}, {3}}) == Counts{75, 25});
  CHECK(split_batch(100, std::vector<Cost>{{1, 20}, {1}}) == Counts{40, 60});
  CHECK(split_batch(2, std::vector<Cost>{{9}, {1}, {5}}) == Counts{0, 1, 1});
  CHECK(split_batch(30, std::vector<Cost>{{2}, {}, {2}}) == Counts{10, 10, 10});
  std::mt19937 random(1);
  for (int run = 0; run < 3000; ++run) {
    std::vector<Cost> costs(1 + random() % 20);
    for (Cost& cost : costs)
      cost = {std::lognormal_distribution(0.0, run % 5 + 0.1)(random), static_cast<double>(random() % 3 * 50)};
    const std::size_t total = costs.size() + random() % (run % 2 == 0 ? 10 : 100'000);
    const Counts counts = split_batch(total, costs);
    REQUIRE(std::reduce(counts.begin(), counts.end()) == total);
    REQUIRE(std::ranges::min(counts) > 0);
    double longest = 0;
    double shortest_with_one_more = 1e300;
    for (std::size_t rank = 0; rank < costs.size(); ++rank) {
      if (counts[rank] > 1) longest = std::max(longest, costs[rank].of(counts[rank]));
      shortest_with_one_more = std::min(shortest_with_one_more, costs[rank].of(counts[rank] + 1));
    }
    REQUIRE(longest <= shortest_with_one_more * (1 + 1e-9));
  }
}

TEST_CASE("balancer: a limit caps a share, and the other ranks take the rest") {
  CHECK(split_batch(100, std::vector<Cost>{{1, 0, 60}, {3}}) == Counts{60, 40});
  CHECK(split_batch(100, std::vector<Cost>{{1, 0, 10}, {1}, {2}}) == Counts{10, 60, 30});
  CHECK(split_batch(9, std::vector<Cost>{{1, 0, 2}, {0, 0, 3}, {9, 0, 4}}) == Counts{2, 3, 4});
}

TEST_CASE("balancer: noise does not make the shares swing") {
  std::size_t changes = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const std::vector<Counts> history = balance(4, 1100, seed, [](std::size_t, int) { return 1; });
    for (std::size_t step = 100; step < history.size(); ++step) {
      changes += history[step] == history[step - 1] ? 0 : 1;
      REQUIRE(std::ranges::max(history[step]) <= 80);
    }
  }
  CHECK(changes < 20 * 1000 / 100);
}

TEST_CASE("balancer: it follows a rank that slows down and recovers") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto history =
        balance(2, 300, seed, [](std::size_t rank, int step) { return rank == 1 && step / 100 == 1 ? 3 : 1; });
    const auto is_near = [&](int step, int count) {
      return std::abs(static_cast<int>(history[step][1]) - count) <= count / 5;
    };
    CHECK((is_near(99, 128) && is_near(130, 64) && is_near(199, 64) && is_near(230, 128)));
  }
}

TEST_CASE("balancer: a fixed cost for each step starves no rank for good") {
  const double overhead = GENERATE(32, 128, 500);
  double soon_after = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto history = balance(
        2, 400, seed, [](std::size_t rank, int step) { return rank == 1 && step / 100 == 1 ? 3 : 1; }, overhead);
    CHECK(history[199][1] < 64);
    // The step's length is what counts.
    CHECK(static_cast<double>(std::ranges::max(history[399])) + overhead < 1.15 * (128 + overhead));
    soon_after += (static_cast<double>(std::ranges::max(history[240])) + overhead) / 20;
  }
  CHECK(soon_after < 1.15 * (128 + overhead));
}
