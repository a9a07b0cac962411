#include "launcher/transport/ssh/libssh_plan.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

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

}  // namespace

std::optional<LibsshPlan> plan_libssh_login(const SshSettings& settings, const LoginOptions& options,
                                            const std::string& home, bool has_client) try {
  if (setting_beyond_libssh(settings)) return std::nullopt;
  LibsshPlan plan{.key_files = named_key_files(settings, options, home),
                  .agent_socket = agent_socket(settings, home),
                  .host_keys = look_up_host_keys(settings, plain_paths(settings.get("userknownhostsfile"), home),
                                                 plain_paths(settings.get("globalknownhostsfile"), home)),
                  .host_key_policy =
                      options.host_key_policy.value_or(settings.host_key_policy().value_or(HostKeyPolicy::accept_new))};
  const bool has_certificate =
      std::ranges::any_of(plan.key_files, [](const std::string& file) { return !is_missing(file + "-cert.pub"); });
  std::erase_if(plan.key_files, is_missing);
  if (!has_client) return plan;
  // libssh can offer only all of the agent's keys.
  if (settings.get("identitiesonly") == "yes") plan.agent_socket.clear();
  const bool has_key = !plan.key_files.empty() || !plan.agent_socket.empty();
  if (!has_key || has_certificate || plan.host_keys.has_authority) return std::nullopt;
  return plan;
} catch (const LoginError&) {
  if (!has_client) throw;
  return std::nullopt;
}

}  // namespace hvdrun
