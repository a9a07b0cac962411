// usage: step_speed resnet50|layers|tiny STEPS
// Prints the mean time of the steps, without the first two and of the last 200 at most, in microseconds. A step reduces
// all gradients. With "layers" they are 400 of 16 KiB, and a sleep stands for the GPU's work on each eighth of them.
#include <chrono>
#include <cstdio>
#include <hvd/hvd.hpp>
#include <map>
#include <numeric>
#include <string>
#include <thread>

#include "resnet50.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: step_speed resnet50|layers|tiny STEPS");
  const std::map<std::string, std::vector<std::size_t>> models = {
      {"resnet50", resnet50_gradients()}, {"layers", std::vector<std::size_t>(400, 4096)}, {"tiny", {1}}};
  const bool computes = std::string(argv[1]) == "layers";
  std::vector<std::vector<float>> gradients(models.at(argv[1]).begin(), models.at(argv[1]).end());
  hvd::Session session;
  std::vector<double> times;
  const int measured = std::min(std::stoi(argv[2]) - 2, 200);
  for (int steps = std::stoi(argv[2]); steps > 0; --steps) {
    const auto began = std::chrono::steady_clock::now();
    const hvd::Step step(session);
    std::vector<hvd::Handle> handles;
    for (std::vector<float>& gradient : gradients) {
      if (computes && handles.size() % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const hvd::ReduceOptions options{.name = "gradient " + std::to_string(handles.size()), .op = hvd::Op::sum};
      handles.push_back(session.world().allreduce_async(std::span(gradient), options));
    }
    for (hvd::Handle& handle : handles) handle.wait();
    if (steps <= measured)
      times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count());
  }
  if (session.world().rank() == 0) std::printf("%.1f\n", std::reduce(times.begin(), times.end()) / measured);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
