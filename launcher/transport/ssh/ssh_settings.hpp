#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/login_options.hpp"

namespace hvdrun {

inline constexpr std::size_t kMaxSshFileBytes = std::size_t{256} << 20;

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

/// Whether a login through libssh carries out this keyword.
bool is_libssh_setting(std::string_view keyword);
/// The first keyword that is unknown here, or whose value would make OpenSSH do what libssh does not.
std::optional<std::string> setting_beyond_libssh(const SshSettings& settings);

}  // namespace hvdrun
