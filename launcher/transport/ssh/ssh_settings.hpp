#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/login_options.hpp"

namespace hvdrun {

/// The settings of one host, as `ssh -G` prints them: a keyword in lower case, and a value for each of its lines.
struct SshSettings {
  std::map<std::string, std::vector<std::string>, std::less<>> values;

  /// Nothing if the text names no host, user and port.
  static std::optional<SshSettings> parse(std::string_view text);

  bool has(std::string_view keyword) const { return values.contains(keyword); }
  /// Empty if it is not set.
  std::string get(std::string_view keyword) const;
  std::vector<std::string> all(std::string_view keyword) const;

  std::string host_name() const { return get("hostname"); }
  std::string user() const { return get("user"); }
  int port() const;
  bool has_proxy() const { return has("proxyjump") || has("proxycommand"); }
  /// Nothing if StrictHostKeyChecking is not set. Nobody can be asked, so `ask` is strict.
  std::optional<HostKeyPolicy> host_key_policy() const;
};

/// The value of HostName, with `%h` replaced by the name that the user gave.
std::string expand_host_name(std::string_view value, std::string_view name);

}  // namespace hvdrun
