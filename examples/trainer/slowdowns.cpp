#include "slowdowns.hpp"

#include <random>
#include <vector>

bool is_slowed(int rank, int ranks, int epoch, double chance, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int> slow_until(ranks);
  for (int past = 0; past <= epoch; ++past) {
    std::vector<int> fast;
    for (int other = 0; other < ranks; ++other) {
      if (slow_until[other] <= past) fast.push_back(other);
    }
    if (!std::bernoulli_distribution(chance)(random) || fast.size() < 2) continue;
    const int victim = fast[random() % fast.size()];
    slow_until[victim] = past + std::uniform_int_distribution(4, 20)(random);
  }
  return slow_until[rank] > epoch;
}
