// What the benchmarks of collectives need of libhvd and of plain MPI, beside the work itself.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <hvd/hvd.hpp>
#include <map>
#include <string>

struct Ranks {
  int rank = 0;
  int size = 1;
  std::function<void()> barrier = [] {};
  std::function<double(double, hvd::Op)> combine = [](double value, hvd::Op) { return value; };  ///< Sum or max.

  /// This rank's median, in microseconds. It makes fewer runs where they would take more than 0.2 s.
  template <class Work>
  double time(std::size_t runs, const Work& work) const {
    constexpr std::size_t kFewestRuns = 7;
    std::vector<double> times;
    while (times.size() < runs) {
      barrier();
      const auto began = std::chrono::steady_clock::now();
      work();
      times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count());
      if (times.size() != kFewestRuns) continue;
      const double typical = combine(std::ranges::min(times), hvd::Op::max);
      runs = std::min(runs, static_cast<std::size_t>(2e5 / std::max(typical, 1.0)));
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  void print(const std::string& work, double microseconds) const {
    if (rank == 0) std::printf("time %s %f\n", work.c_str(), microseconds);
  }
};

inline Ranks ranks_of(hvd::Communicator& world) {
  return {world.rank(), world.size(), [&world] { world.barrier(); },
          [&world](double value, hvd::Op op) {
            world.allreduce(std::span(&value, 1), {.op = op});
            return value;
          }};
}

inline void with_plain_mpi(const std::function<void(const Ranks&)>& measure) {
  MPI_Init(nullptr, nullptr);
  Ranks ranks{.barrier = [] { MPI_Barrier(MPI_COMM_WORLD); },
              .combine =
                  [](double value, hvd::Op op) {
                    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op == hvd::Op::max ? MPI_MAX : MPI_SUM,
                                  MPI_COMM_WORLD);
                    return value;
                  }};
  MPI_Comm_rank(MPI_COMM_WORLD, &ranks.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks.size);
  measure(ranks);
  MPI_Finalize();
}

/// The first argument names the way, which gets the others.
inline int run_way(int argc, char** argv, const std::map<std::string, void (*)(std::span<char*>)>& ways) try {
  ways.at(argc > 1 ? argv[1] : "")({argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
