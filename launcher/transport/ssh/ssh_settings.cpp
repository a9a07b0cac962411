#include "launcher/transport/ssh/ssh_settings.hpp"

#include "common/text.hpp"

namespace hvdrun {

std::optional<SshSettings> SshSettings::parse(std::string_view text) {
  SshSettings settings;
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t blank = line.find(' ');
    if (blank == std::string_view::npos) continue;
    settings.values[lower_case(line.substr(0, blank))].emplace_back(line.substr(blank + 1));
  }
  if (settings.host_name().empty() || settings.user().empty() || settings.port() == 0) return std::nullopt;
  return settings;
}

std::string SshSettings::get(std::string_view keyword) const {
  const auto found = values.find(keyword);
  return found == values.end() || found->second.empty() ? "" : found->second.front();
}

std::vector<std::string> SshSettings::all(std::string_view keyword) const {
  const auto found = values.find(keyword);
  return found == values.end() ? std::vector<std::string>{} : found->second;
}

int SshSettings::port() const { return parse_number<std::uint16_t>(get("port")).value_or(0); }

std::optional<HostKeyPolicy> SshSettings::host_key_policy() const {
  const std::string word = lower_case(get("stricthostkeychecking"));
  if (word.empty()) return std::nullopt;
  if (word == "no" || word == "off" || word == "false") return HostKeyPolicy::off;
  return word == "accept-new" ? HostKeyPolicy::accept_new : HostKeyPolicy::strict;
}

std::string expand_host_name(std::string_view value, std::string_view name) {
  std::string expanded(value);
  for (std::size_t at = expanded.find("%h"); at != std::string::npos; at = expanded.find("%h", at + name.size())) {
    expanded.replace(at, 2, name);
  }
  return expanded;
}

}  // namespace hvdrun
