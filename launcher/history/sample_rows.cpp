#include "launcher/history/sample_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace hvdrun {
namespace {

/// `"name":[...]`, with a comma before it. `figure` gives NaN for null.
template <class Item, class Figure>
std::string row_member(const char* name, const std::vector<Item>& items, int digits, Figure figure) {
  std::string text = fmt::format(",\"{}\":[", name);
  for (const Item& item : items) {
    const auto value = static_cast<double>(std::invoke(figure, item));
    if (text.back() != '[') text += ',';
    text += std::isfinite(value) ? fmt::format("{:.{}g}", value, digits) : "null";
  }
  return text + "]";
}

double mebibytes_or_nan(std::uint64_t bytes) {
  return bytes > 0 ? std::ceil(static_cast<double>(bytes) / (1 << 20)) : NAN;
}

}  // namespace

Seconds row_length(Seconds job_age, int ranks) {
  return std::max(job_age / std::clamp(100'000 / std::max(ranks, 1), 10, 400), Seconds(1));
}

void SampleRow::add(int host, const wire::HostSample& sample) {
  is_empty_ = false;
  std::uint64_t memory_bytes = 0;
  for (const wire::RankSample& rank : sample.ranks) {
    steps_.at(rank.rank) += rank.steps;
    memory_bytes += rank.resident_bytes;
  }
  HostSums& sums = hosts_.at(host);
  // If no rank is known to use a GPU, as in a container, all of the host's count.
  const bool knows_users = std::ranges::any_of(sample.ranks, [](const auto& rank) { return rank.gpu.has_value(); });
  std::uint64_t gpu_memory_bytes = 0;
  for (const wire::GpuStatus& gpu : sample.gpus) {
    const auto uses_it = [&](const wire::RankSample& rank) { return rank.gpu == gpu.index; };
    if (memory_bytes == 0 || (knows_users && std::ranges::none_of(sample.ranks, uses_it))) continue;
    gpu_memory_bytes += gpu.used_bytes.value_or(0);
    sums.gpu_percent += gpu.utilization_percent.value_or(0);
    sums.gpu_readings += gpu.utilization_percent ? 1 : 0;
  }
  sums.memory_bytes = std::max(sums.memory_bytes, memory_bytes);
  sums.gpu_memory_bytes = std::max(sums.gpu_memory_bytes, gpu_memory_bytes);
}

std::string SampleRow::line(double time, int generation) const {
  using wire::StepInterval;
  std::string text = fmt::format(R"({{"time":{:.3f},"generation":{})", time, generation);
  if (std::ranges::any_of(steps_, [](const StepInterval& rank) { return rank.count > 0; })) {
    text += row_member("steps", steps_, 15, &StepInterval::count);
    text += row_member("seconds", steps_, 4, &StepInterval::seconds);
    text += row_member("busy", steps_, 4, &StepInterval::busy);
    text += row_member("waiting", steps_, 4, &StepInterval::waiting);
  }
  text +=
      row_member("memory_mib", hosts_, 15, [](const HostSums& host) { return mebibytes_or_nan(host.memory_bytes); });
  if (std::ranges::any_of(hosts_, [](const HostSums& host) { return host.gpu_readings + host.gpu_memory_bytes > 0; })) {
    text += row_member("gpu_percent", hosts_, 3, [](const HostSums& host) {
      return host.gpu_readings > 0 ? host.gpu_percent / host.gpu_readings : NAN;
    });
    text += row_member("gpu_memory_mib", hosts_, 15,
                       [](const HostSums& host) { return mebibytes_or_nan(host.gpu_memory_bytes); });
  }
  return text + "}\n";
}

}  // namespace hvdrun
