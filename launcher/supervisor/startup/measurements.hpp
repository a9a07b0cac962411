// What --measure has found, and what stands out in it. It only decides.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/namespace.hpp"
#include "launcher/wire/measurements.hpp"

namespace hvdrun {

struct Measurements {
  /// The sender and the receiver.
  using Link = std::pair<int, int>;

  /// That of the better peers, so that it holds even where most links lead to one slow host.
  struct Usual {
    double flops_per_core = 0;
    double round_trip_seconds = 0;
    double bytes_per_second = 0;

    bool is_slow(const wire::HostMeasured& host) const;
    bool is_narrow(const wire::LinkMeasured& link) const;
    bool is_late(const wire::LinkMeasured& link) const;
    bool is_slow(const wire::LinkMeasured& link) const {
      return !link.error.empty() || is_narrow(link) || is_late(link);
    }
  };

  Usual usual() const;

  std::map<int, std::optional<wire::HostMeasured>> hosts;  ///< Nothing for one that has not answered.
  std::map<Link, wire::LinkMeasured> links;
};

struct Finding {
  std::string kind;        ///< compute, gpu, sending, receiving or link.
  std::vector<int> hosts;  ///< Of a link, its sender and its receiver.
  std::string text;
};

/// Links that are all of a host's in one direction count as one finding about that host.
std::vector<Finding> findings_in(const Measurements& measurements, const std::function<std::string(int host)>& label);

/// "940 Mbit/s", "25.1 Gbit/s".
std::string bit_rate(double bytes_per_second);

}  // namespace hvdrun
