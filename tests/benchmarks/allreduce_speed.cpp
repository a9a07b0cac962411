// usage: allreduce_speed libhvd|mpi|add WORK...
// Prints each work's median time in microseconds, for a float32 sum through libhvd, through plain MPI, or for one core
// that adds two arrays.
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <hvd/hvd.hpp>
#include <map>
#include <string>

#include "resnet50.hpp"

namespace {

using Tensors = std::vector<std::vector<float>>;

struct Work {
  std::vector<std::size_t> counts;
  std::size_t runs;
};

struct Contender {
  bool prints;
  int addends;
  std::function<void()> barrier;
  std::function<void(Tensors&)> reduce;
};

void measure_all(std::span<char*> names, const Contender& contender) {
  const std::map<std::string, Work> works = {{"4KiB", {{1 << 10}, 501}},
                                             {"256KiB", {{1 << 16}, 301}},
                                             {"4MiB", {{1 << 20}, 51}},
                                             {"64MiB", {{1 << 24}, 7}},
                                             {"resnet50", {resnet50_gradients(), 7}},
                                             {"1000x4KiB", {std::vector<std::size_t>(1000, 1 << 10), 15}}};
  for (const char* name : names) {
    const Work& work = works.at(name);
    Tensors tensors(work.counts.begin(), work.counts.end());
    std::vector<double> times(work.runs);
    for (double& time : times) {
      contender.barrier();
      const auto began = std::chrono::steady_clock::now();
      contender.reduce(tensors);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
    }
    for (std::vector<float>& tensor : tensors) std::ranges::fill(tensor, 1);
    contender.reduce(tensors);
    for (const std::vector<float>& tensor : tensors) {
      if (std::ranges::count(tensor, static_cast<float>(contender.addends)) != std::ssize(tensor))
        throw std::runtime_error("a wrong sum");
    }
    std::sort(times.begin(), times.end());
    if (contender.prints) std::printf("time %s %f\n", name, times[work.runs / 2]);
  }
}

void through_libhvd(std::span<char*> names) {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const auto reduce = [&](Tensors& tensors) {
    if (tensors.size() == 1) return world.allreduce(std::span(tensors[0]), {.name = "one", .op = hvd::Op::sum});
    std::vector<hvd::Handle> handles;
    for (std::vector<float>& tensor : tensors) {
      handles.push_back(
          world.allreduce_async(std::span(tensor), {.name = std::to_string(handles.size()), .op = hvd::Op::sum}));
    }
    for (hvd::Handle& handle : handles) handle.wait();
  };
  measure_all(names, {world.rank() == 0, world.size(), [&] { world.barrier(); }, reduce});
}

void through_plain_mpi(std::span<char*> names) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto reduce = [](Tensors& tensors) {
    for (std::vector<float>& tensor : tensors) {
      MPI_Allreduce(MPI_IN_PLACE, tensor.data(), static_cast<int>(tensor.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  };
  measure_all(names, {rank == 0, size, [] { MPI_Barrier(MPI_COMM_WORLD); }, reduce});
  MPI_Finalize();
}

void on_one_core(std::span<char*> names) {
  const std::vector<float> other(1 << 24, 1);
  const auto add = [&](Tensors& tensors) {
    for (std::vector<float>& tensor : tensors)
      std::transform(tensor.begin(), tensor.end(), other.begin(), tensor.begin(), std::plus());
  };
  measure_all(names, {true, 2, [] {}, add});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(std::span<char*>)> ways = {
      {"libhvd", through_libhvd}, {"mpi", through_plain_mpi}, {"add", on_one_core}};
  const auto way = ways.at(argc > 1 ? argv[1] : "");
  way({argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
