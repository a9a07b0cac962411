#include "launcher/supervisor/startup/core_sharing.hpp"

#include <map>
#include <set>

namespace hvdrun {

std::vector<bool> oversubscribed_hosts(const Placement& placement, const HostReports& reports) {
  struct Kernel {
    int ranks = 0;
    std::set<int> cpus;
  };
  std::map<std::string, Kernel> kernels;
  for (const int host : placement.all_hosts()) {
    const wire::HostReport& report = reports[host].value();
    Kernel& kernel = kernels[report.boot_id];
    kernel.ranks += placement.hosts()[host].slots;
    kernel.cpus.insert(report.cpus.begin(), report.cpus.end());
  }
  std::vector<bool> oversubscribed;
  for (const int host : placement.all_hosts()) {
    const wire::HostReport& report = reports[host].value();
    const Kernel& kernel = kernels[report.boot_id];
    oversubscribed.push_back(placement.hosts()[host].slots > report.usable_cores ||
                             kernel.ranks > std::ssize(kernel.cpus));
  }
  return oversubscribed;
}

}  // namespace hvdrun
