#include "launcher/transport/ssh/libssh_plan.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.hpp"
#include "launcher/transport/ssh/login_error.hpp"

namespace hvdrun {
namespace {

/// The settings that may have any value, separated by blanks.
constexpr std::string_view kSettingsWithAnyValue =
    // The libssh login carries these out.
    "addressfamily ciphers globalknownhostsfile host hostkeyalgorithms hostkeyalias hostname identitiesonly "
    "identityagent identityfile kexalgorithms macs port pubkeyacceptedalgorithms pubkeyacceptedkeytypes "
    "requiredrsasize stricthostkeychecking user userknownhostsfile "
    // `ssh -G` has carried these out.
    "canonicaldomains canonicalizefallbacklocal canonicalizehostname canonicalizemaxdots canonicalizepermittedcnames "
    "ignoreunknown tag "
    // hvdrun overrides these for OpenSSH's client too, or has timeouts of its own.
    "batchmode clearallforwardings connectionattempts connecttimeout exitonforwardfailure forkafterauthentication "
    "localcommand loglevel requesttty serveralivecountmax serveraliveinterval sessiontype stdinnull tcpkeepalive "
    // These matter only after libssh has failed, or to a key that it does not take.
    "casignaturealgorithms challengeresponseauthentication gssapiauthentication gssapikexalgorithms "
    "gssapirenewalforcesrekey gssapitrustdns hashknownhosts hostbasedacceptedalgorithms hostbasedkeytypes "
    "enablesshkeysign kbdinteractiveauthentication nohostauthenticationforlocalhost numberofpasswordprompts "
    "passwordauthentication securitykeyprovider "
    // These matter only with a setting that is not accepted here, or on a terminal.
    "controlmaster controlpersist enableescapecommandline escapechar fingerprinthash forwardx11timeout "
    "forwardx11trusted gatewayports logverbose obscurekeystroketiming permitremoteopen proxyusefdpass "
    "streamlocalbindmask streamlocalbindunlink syslogfacility tunneldevice visualhostkey warnweakcrypto xauthlocation "
    // These change neither where the login leads nor what it can do.
    "addkeystoagent ipqos updatehostkeys";

bool is_fit_for_libssh(std::string_view keyword, std::string_view value) {
  static const std::vector<std::string_view> any_value = split_words(kSettingsWithAnyValue);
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
  return std::ranges::find(any_value, keyword) != any_value.end();
}

/// Throws LoginError for a path that only OpenSSH can expand.
std::string plain_path(std::string_view path, const std::string& home) {
  if (contains_any(path, {"%", "$"}) || (path.starts_with('~') && !path.starts_with("~/"))) {
    throw LoginError(fmt::format("the path {} in ssh_config needs OpenSSH's client", quote(path)));
  }
  return path.starts_with('~') ? home + std::string(path.substr(1)) : std::string(path);
}

/// The list has blanks between its paths, so a word that is no absolute path may be the rest of one.
std::vector<std::string> plain_paths(const std::string& list, const std::string& home) {
  std::vector<std::string> paths;
  for (const std::string_view word : split_words(list)) {
    paths.push_back(plain_path(word, home));
    if (!paths.back().starts_with('/')) {
      throw LoginError(fmt::format("the paths {} in ssh_config need OpenSSH's client", quote(list)));
    }
  }
  return paths;
}

std::vector<std::string> named_key_files(const SshSettings& settings, const LoginOptions& options,
                                         const std::string& home) {
  std::vector<std::string> files;
  if (!options.identity_file.empty()) files.push_back(options.identity_file);
  for (const std::string& file : settings.all("identityfile")) {
    const std::string path = plain_path(file, home);
    if (file != "none" && std::ranges::find(files, path) == files.end()) files.push_back(path);
  }
  return files;
}

std::string agent_socket(const SshSettings& settings, const std::string& home) {
  const std::string value = settings.get("identityagent");
  if (value.empty() || value == "SSH_AUTH_SOCK") return lookup(read_environment(), "SSH_AUTH_SOCK").value_or("");
  return value == "none" ? "" : plain_path(value, home);
}

bool is_missing(const std::string& path) { return ::access(path.c_str(), F_OK) != 0; }

/// OpenSSH refuses such a key.
bool is_unprotected(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && status.st_uid == ::getuid() && (status.st_mode & 077) != 0;
}

LibsshPlan common_plan(const SshSettings& settings, const LoginOptions& options, const std::string& home) {
  return {.key_files = named_key_files(settings, options, home),
          .agent_socket = agent_socket(settings, home),
          .host_keys = look_up_host_keys(settings, plain_paths(settings.get("userknownhostsfile"), home),
                                         plain_paths(settings.get("globalknownhostsfile"), home)),
          .host_key_policy =
              options.host_key_policy.value_or(settings.host_key_policy().value_or(HostKeyPolicy::accept_new))};
}

}  // namespace

std::optional<std::string> setting_beyond_libssh(const SshSettings& settings) {
  for (const auto& [keyword, values] : settings.values) {
    for (const std::string& value : values) {
      if (!is_fit_for_libssh(keyword, value)) return keyword;
    }
  }
  return std::nullopt;
}

std::optional<LibsshPlan> plan_libssh_login(const SshSettings& settings, const LoginOptions& options,
                                            const std::string& home) try {
  if (setting_beyond_libssh(settings)) return std::nullopt;
  LibsshPlan plan = common_plan(settings, options, home);
  const auto has_certificate = [](const std::string& file) { return !is_missing(file + "-cert.pub"); };
  if (std::ranges::any_of(plan.key_files, has_certificate)) return std::nullopt;
  std::erase_if(plan.key_files, is_missing);
  std::erase_if(plan.key_files, is_unprotected);
  // libssh can offer only all of the agent's keys.
  if (settings.get("identitiesonly") == "yes") plan.agent_socket.clear();
  if (plan.key_files.empty() && plan.agent_socket.empty()) return std::nullopt;
  if (!can_be_sure(plan.host_keys, plan.host_key_policy)) return std::nullopt;
  return plan;
} catch (const LoginError&) {
  return std::nullopt;
}

LibsshPlan plan_last_resort(const SshSettings& settings, const LoginOptions& options, const std::string& home) {
  LibsshPlan plan = common_plan(settings, options, home);
  std::erase_if(plan.key_files, is_missing);
  plan.is_last_resort = true;
  return plan;
}

}  // namespace hvdrun
