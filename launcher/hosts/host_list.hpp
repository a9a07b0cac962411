#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "launcher/hosts/host_grammar.hpp"

namespace hvdrun {

struct HostListRules {
  int default_slots = 1;
  bool is_default_given = false;    ///< By --slots-per-host.
  std::optional<int> default_port;  ///< Only decides which entries are the same host.
  bool repeats_add_up = true;       ///< Otherwise a host's last entry counts, as in discovery output.
  bool may_be_empty = false;
  SlotCount slot_count = SlotCount::listed;  ///< For hosts that have no count in any of their entries.
};

struct HostList {
  std::string origin;  ///< For messages: "-H", "the hostfile 'hosts'".
  std::vector<Host> hosts;
  bool has_bare_names = false;
  std::vector<std::string> warnings;

  bool has_uncounted_slots() const {
    return std::ranges::any_of(hosts, [](const Host& host) { return host.slot_count != SlotCount::listed; });
  }
};

/// Merges entries into hosts, in the order of first appearance. Everything throws UsageError.
class HostListBuilder {
 public:
  HostListBuilder(std::string origin, HostListRules rules);

  /// Errors name the place as `source`:LINE, or as `source` alone if `numbered` is false.
  void add_text(std::string_view text, std::string_view source, bool numbered);
  /// Leaves out hosts without slots, and fails if none remains, unless the rules allow that.
  HostList finish() &&;

 private:
  /// Returns whether it repeats a host that had a count already.
  bool add(std::string name, const HostEntry& entry);
  void warn(std::string warning);

  HostListRules rules_;
  HostList list_;
  std::vector<bool> counted_;
  std::unordered_map<std::string, std::size_t> index_;
  std::size_t entries_ = 0;
};

/// Equal for entries that are the same host.
std::string host_identity(std::string_view name, std::optional<int> port, std::optional<int> default_port);

HostList parse_host_list(std::string_view text, std::string_view flag, HostListRules rules);
HostList read_hostfiles(const std::vector<std::string>& paths, HostListRules rules);

}  // namespace hvdrun
