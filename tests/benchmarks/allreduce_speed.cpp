// usage: allreduce_speed libhvd|mpi|add WORK...
// Prints each work's median time in microseconds, as the mean of the ranks, for a float32 sum through libhvd, through
// plain MPI, or for one core that adds two arrays.
#include "ranks.hpp"
#include "resnet50.hpp"

namespace {

using Tensors = std::vector<std::vector<float>>;

struct Work {
  std::vector<std::size_t> counts;
  std::size_t runs;
};

void measure_all(std::span<char*> names, const Ranks& ranks, int addends, const std::function<void(Tensors&)>& reduce) {
  const std::map<std::string, Work> works = {{"4KiB", {{1 << 10}, 501}},
                                             {"256KiB", {{1 << 16}, 301}},
                                             {"4MiB", {{1 << 20}, 51}},
                                             {"64MiB", {{1 << 24}, 7}},
                                             {"resnet50", {resnet50_gradients(), 7}},
                                             {"1000x4KiB", {std::vector<std::size_t>(1000, 1 << 10), 15}}};
  for (const char* name : names) {
    const Work& work = works.at(name);
    Tensors tensors(work.counts.begin(), work.counts.end());
    const double time = ranks.time(work.runs, [&] { reduce(tensors); });
    for (std::vector<float>& tensor : tensors) std::ranges::fill(tensor, 1);
    reduce(tensors);
    for (const std::vector<float>& tensor : tensors) {
      if (std::ranges::count(tensor, static_cast<float>(addends)) != std::ssize(tensor))
        throw std::runtime_error("a wrong sum");
    }
    // A rank that leaves the barrier later than its peers waits so much less.
    ranks.print(name, ranks.combine(time, hvd::Op::sum) / ranks.size);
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
  measure_all(names, ranks_of(world), world.size(), reduce);
}

void through_plain_mpi(std::span<char*> names) {
  const auto reduce = [](Tensors& tensors) {
    for (std::vector<float>& tensor : tensors) {
      MPI_Allreduce(MPI_IN_PLACE, tensor.data(), static_cast<int>(tensor.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  };
  with_plain_mpi([&](const Ranks& ranks) { measure_all(names, ranks, ranks.size, reduce); });
}

void on_one_core(std::span<char*> names) {
  const std::vector<float> other(1 << 24, 1);
  const auto add = [&](Tensors& tensors) {
    for (std::vector<float>& tensor : tensors)
      std::transform(tensor.begin(), tensor.end(), other.begin(), tensor.begin(), std::plus());
  };
  measure_all(names, {}, 2, add);
}

}  // namespace

int main(int argc, char** argv) {
  return run_way(argc, argv, {{"libhvd", through_libhvd}, {"mpi", through_plain_mpi}, {"add", on_one_core}});
}
