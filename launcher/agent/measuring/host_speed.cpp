#include "launcher/agent/measuring/host_speed.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <future>

#include "launcher/agent/gpus/nvml.hpp"

namespace hvdrun {
namespace {

/// Multiplies and adds floats in the first-level cache. Returns how many operations it did in a second.
double flops_of_one_thread() {
  constexpr int kPasses = 1000;
  constexpr std::chrono::duration<double> kDuration{0.3};
  std::array<float, 256> values{};
  double operations = 0;
  const auto began = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  for (; elapsed < kDuration; elapsed = std::chrono::steady_clock::now() - began) {
    for (int pass = 0; pass < kPasses; ++pass) {
      for (float& value : values) value = value * 0.5F + 1;
      // Otherwise the compiler would drop what nothing reads.
      asm volatile("" : : "r"(values.data()) : "memory");
    }
    operations += 2.0 * kPasses * values.size();
  }
  return operations / elapsed.count();
}

std::vector<wire::GpuStatus> read_gpus() try { return Nvml().read(); } catch (const std::runtime_error&) {
  // A host whose driver does not start then stands out by its number of GPUs.
  return {};
}

}  // namespace

wire::HostMeasured measure_host(int cores) {
  std::vector<std::future<double>> threads(std::max(cores, 1));
  for (std::future<double>& thread : threads) thread = std::async(std::launch::async, flops_of_one_thread);
  double flops = 0;
  for (std::future<double>& thread : threads) flops += thread.get();
  return {flops / static_cast<double>(threads.size()), read_gpus()};
}

}  // namespace hvdrun
