#include "launcher/transport/ssh/ssh_settings.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"

namespace hvdrun {
namespace {

/// libssh ignores these, and may do so whatever their values.
constexpr std::string_view kIrrelevantSettings =
    // `ssh -G` has carried these out.
    "canonicaldomains canonicalizefallbacklocal canonicalizehostname canonicalizemaxdots canonicalizepermittedcnames "
    "ignoreunknown tag "
    // hvdrun overrides these for OpenSSH's client too, or has timeouts of its own.
    "batchmode clearallforwardings connectionattempts connecttimeout exitonforwardfailure forkafterauthentication "
    "localcommand loglevel requesttty serveralivecountmax serveraliveinterval sessiontype stdinnull tcpkeepalive "
    // These matter only after libssh has failed, or to a key that it does not take.
    "casignaturealgorithms challengeresponseauthentication gssapiauthentication gssapikexalgorithms "
    "gssapirenewalforcesrekey gssapitrustdns hostbasedacceptedalgorithms hostbasedkeytypes "
    "enablesshkeysign kbdinteractiveauthentication nohostauthenticationforlocalhost numberofpasswordprompts "
    "passwordauthentication securitykeyprovider "
    // These matter only with a setting that is not accepted here, or on a terminal.
    "controlmaster controlpersist enableescapecommandline escapechar fingerprinthash forwardx11timeout "
    "forwardx11trusted gatewayports logverbose obscurekeystroketiming permitremoteopen proxyusefdpass "
    "streamlocalbindmask streamlocalbindunlink syslogfacility tunneldevice visualhostkey warnweakcrypto xauthlocation "
    // These change neither where the login leads nor what it can do.
    "addkeystoagent ipqos updatehostkeys";

bool is_fit_for_libssh(std::string_view keyword, std::string_view value) {
  static const std::vector<std::string_view> irrelevant = split_words(kIrrelevantSettings);
  static const std::map<std::string_view, std::set<std::string_view>> accepted_values = {
      {"channeltimeout", {"none"}},
      {"checkhostip", {"no"}},
      {"compression", {"no"}},
      {"forwardagent", {"no"}},
      {"forwardx11", {"no"}},
      {"gssapidelegatecredentials", {"no"}},
      {"gssapikeyexchange", {"no"}},
      {"hostbasedauthentication", {"no"}},
      {"permitlocalcommand", {"no"}},
      {"preferredauthentications", {"publickey"}},
      {"pubkeyauthentication", {"yes", "true"}},
      {"refuseconnection", {"no"}},
      {"rekeylimit", {"0 0"}},
      {"tunnel", {"false"}},
      {"verifyhostkeydns", {"false"}},
      {"versionaddendum", {"none"}}};
  // Distributions send these, and the workers get them with hvdrun's environment.
  if (keyword == "sendenv") {
    return value.starts_with("LC_") || value == "LANG" || value == "LANGUAGE" || value == "XMODIFIERS" ||
           value == "COLORTERM" || value == "NO_COLOR";
  }
  if (const auto found = accepted_values.find(keyword); found != accepted_values.end()) {
    return found->second.contains(value);
  }
  return is_libssh_setting(keyword) || std::ranges::count(irrelevant, keyword) > 0;
}

}  // namespace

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
  return found == values.end() ? "" : found->second.front();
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

bool is_libssh_setting(std::string_view keyword) {
  static const std::vector<std::string_view> keywords = split_words(
      "addressfamily ciphers globalknownhostsfile hashknownhosts host hostkeyalgorithms hostkeyalias hostname "
      "identitiesonly identityagent identityfile kexalgorithms macs port pubkeyacceptedalgorithms "
      "pubkeyacceptedkeytypes requiredrsasize stricthostkeychecking user userknownhostsfile");
  return std::ranges::count(keywords, keyword) > 0;
}

std::optional<std::string> setting_beyond_libssh(const SshSettings& settings) {
  for (const auto& [keyword, values] : settings.values) {
    for (const std::string& value : values) {
      if (!is_fit_for_libssh(keyword, value)) return keyword;
    }
  }
  return std::nullopt;
}

}  // namespace hvdrun
