#pragma once

#include <set>
#include <string>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/startup/core_sharing.hpp"

namespace hvdrun {

/// Every host that a job has known. A host keeps its index for good.
struct HostTable {
  explicit HostTable(const std::vector<Host>& hosts);

  int add(Host host);
  /// Gives a host the slots that it has counted, if it was to.
  void apply_counted_slots(int host);
  int size() const { return static_cast<int>(entries.size()); }
  std::string label(int host) const { return host_label(entries[host]); }
  /// "host1, host2 and 9 more".
  std::string labels(const std::vector<int>& hosts) const;

  std::vector<Host> entries;
  /// PMIx tells nodes apart by name, and may drop all from the first dot, so these are unique and have none.
  std::vector<std::string> node_names;
  HostReports reports;
  std::vector<InterfaceAddress> addresses;  ///< Chosen for its ranks.

 private:
  std::set<std::string> taken_names_;
};

}  // namespace hvdrun
