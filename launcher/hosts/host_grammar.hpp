// The one grammar of -H, hostfiles, discovery output and scheduler lists.
//
//   line     entry, entry, ...  # comment
//   entry    [user@]name[:slots] [slots] [key=value ...]
//            name slots queue ...                        Grid Engine; the other columns are ignored
//   name     a host name with optional [ranges], an IPv4 or IPv6 address, or [IPv6]
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/host.hpp"

namespace hvdrun {

struct HostEntry {
  std::vector<std::string> names;
  Host settings;  ///< Without a name.
  bool slots_given = false;
  bool slots_look_like_port = false;
  std::string ignored_key;  ///< One of MPICH's that hvdrun has no use for.
};

/// Throws UsageError, whose message lacks the place. A line may stand for at most kMaxHosts names.
std::vector<HostEntry> parse_host_line(std::string_view line);

/// For the end of an error message.
std::string_view accepted_host_forms();

}  // namespace hvdrun
