#include "launcher/supervisor/startup/measurements.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr double kSlowCompute = 0.7;
constexpr double kNarrowLink = 0.5;
constexpr double kLateLink = 3;
/// Less than this is within the time that a thread takes to wake.
constexpr double kNoticeableDelay = 0.0005;

/// The value that a quarter of the others are better than.
template <class IsBetter>
double better_quartile(std::vector<double> values, IsBetter is_better) {
  std::ranges::sort(values, is_better);
  return values.empty() ? 0 : values[values.size() / 4];
}

class Finder {
 public:
  Finder(const Measurements& measurements, const std::function<std::string(int)>& label)
      : all_(measurements), usual_(measurements.usual()), label_(label) {}

  std::vector<Finding> find() && {
    std::size_t most_gpus = 0;
    for (const auto& [host, own] : all_.hosts) most_gpus = std::max(most_gpus, own ? own->gpus.size() : 0);
    for (const auto& [host, own] : all_.hosts) {
      if (own) {
        check_host(host, *own, most_gpus);
      } else {
        add("compute", host, "has not finished its test; a broken GPU can make NVML hang");
      }
    }
    check_links();
    return std::move(findings_);
  }

 private:
  void add(const char* kind, int host, const std::string& text) {
    findings_.push_back({kind, {host}, label_(host) + " " + text});
  }

  void check_host(int host, const wire::HostMeasured& own, std::size_t most_gpus) {
    if (usual_.is_slow(own)) {
      add("compute", host,
          fmt::format("computes at {:.1f} GFLOP/s a core, and others at {:.1f}; is something else running there?",
                      own.flops_per_core / 1e9, usual_.flops_per_core / 1e9));
    }
    if (own.gpus.size() < most_gpus)
      add("gpu", host, fmt::format("has {}, and others have {}", counted(own.gpus.size(), "GPU"), most_gpus));
    for (const wire::GpuStatus& gpu : own.gpus) {
      if (gpu.is_lost) add("gpu", host, fmt::format("has lost GPU {}, which has fallen off the bus", gpu.index));
      if (const std::uint64_t errors = gpu.uncorrected_ecc_errors.value_or(0); errors > 0)
        add("gpu", host, fmt::format("has {} on GPU {}", counted(errors, "uncorrected ECC error"), gpu.index));
      if (gpu.is_throttled())
        add("gpu", host, fmt::format("has GPU {} throttled, by heat or by its power supply", gpu.index));
    }
  }

  std::string fault_of(const wire::LinkMeasured& link) const {
    if (!link.error.empty()) return printable(link.error);
    if (usual_.is_narrow(link))
      return fmt::format("{}, where others carry {}", bit_rate(link.bytes_per_second),
                         bit_rate(usual_.bytes_per_second));
    return fmt::format("a round trip of {:.2f} ms, where others take {:.2f} ms", link.round_trip_seconds * 1e3,
                       usual_.round_trip_seconds * 1e3);
  }

  void check_links() {
    std::set<Measurements::Link> explained;
    for (const bool sends : {true, false}) {
      std::map<int, std::vector<Measurements::Link>> by_host;
      for (const auto& [link, figures] : all_.links) by_host[sends ? link.first : link.second].push_back(link);
      for (const auto& [host, links] : by_host) {
        const auto is_slow = [&](Measurements::Link link) { return usual_.is_slow(all_.links.at(link)); };
        if (links.size() < 2 || !std::ranges::all_of(links, is_slow)) continue;
        explained.insert(links.begin(), links.end());
        add(sends ? "sending" : "receiving", host,
            fmt::format("{} all {} hosts that were tried: {}", sends ? "sends slowly to" : "receives slowly from",
                        links.size(), fault_of(all_.links.at(links.front()))));
      }
    }
    for (const auto& [link, figures] : all_.links) {
      if (explained.contains(link) || !usual_.is_slow(figures)) continue;
      findings_.push_back(
          {"link",
           {link.first, link.second},
           fmt::format("the link from {} to {}: {}", label_(link.first), label_(link.second), fault_of(figures))});
    }
  }

  const Measurements& all_;
  Measurements::Usual usual_;
  const std::function<std::string(int)>& label_;
  std::vector<Finding> findings_;
};

}  // namespace

bool Measurements::Usual::is_slow(const wire::HostMeasured& host) const {
  return host.flops_per_core < kSlowCompute * flops_per_core;
}

bool Measurements::Usual::is_narrow(const wire::LinkMeasured& link) const {
  return link.bytes_per_second < kNarrowLink * bytes_per_second;
}

bool Measurements::Usual::is_late(const wire::LinkMeasured& link) const {
  return link.round_trip_seconds > std::max(kLateLink * round_trip_seconds, round_trip_seconds + kNoticeableDelay);
}

Measurements::Usual Measurements::usual() const {
  std::vector<double> flops;
  std::vector<double> round_trips;
  std::vector<double> rates;
  for (const auto& [host, own] : hosts) {
    if (own) flops.push_back(own->flops_per_core);
  }
  for (const auto& [link, figures] : links) {
    if (!figures.error.empty()) continue;
    round_trips.push_back(figures.round_trip_seconds);
    rates.push_back(figures.bytes_per_second);
  }
  return {better_quartile(flops, std::greater()), better_quartile(round_trips, std::less()),
          better_quartile(rates, std::greater())};
}

std::vector<Finding> findings_in(const Measurements& measurements, const std::function<std::string(int host)>& label) {
  return Finder(measurements, label).find();
}

std::string bit_rate(double bytes_per_second) {
  const double megabits = bytes_per_second * 8 / 1e6;
  return megabits < 999.5 ? fmt::format("{:.3g} Mbit/s", megabits) : fmt::format("{:.1f} Gbit/s", megabits / 1e3);
}

}  // namespace hvdrun
