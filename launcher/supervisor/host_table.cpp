#include "launcher/supervisor/host_table.hpp"

#include <algorithm>

namespace hvdrun {

HostTable::HostTable(const std::vector<Host>& hosts) {
  for (const Host& host : hosts) add(host);
}

int HostTable::add(Host host) {
  std::string name = host.name;
  if (name.find(':') != std::string::npos || name.find_first_not_of("0123456789.") >= name.size()) {
    std::ranges::replace_if(
        name, [](char c) { return c == '.' || c == ':' || c == '%'; }, '-');
    name.insert(0, "ip-");
  }
  name.resize(std::min(name.find('.'), name.size()));
  while (taken_names_.contains(name)) name += "-" + std::to_string(size());
  taken_names_.insert(name);
  node_names.push_back(std::move(name));
  entries.push_back(std::move(host));
  reports.emplace_back();
  addresses.emplace_back();
  return size() - 1;
}

void HostTable::apply_counted_slots(int host) {
  if (entries[host].slot_count == SlotCount::listed || !reports[host]) return;
  entries[host].slots = std::clamp(reports[host].value().slots, 1, kMaxSlotsPerHost);
}

std::string HostTable::labels(const std::vector<int>& hosts) const { return host_labels(entries, hosts); }

}  // namespace hvdrun
