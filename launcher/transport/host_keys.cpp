#include "launcher/transport/host_keys.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxKnownHostsBytes = std::size_t{256} << 20;
constexpr const char* kNoFile = "/dev/null";

std::vector<std::string> configured_files(const SshSettings& ssh, const std::string& keyword,
                                          const std::string& usual) {
  std::vector<std::string> files = ssh.has(keyword) ? ssh.all(keyword) : std::vector{usual, usual + "2"};
  for (std::string& file : files) file = ssh.expand_path(file);
  return files;
}

std::vector<std::string> user_files(const SshSettings& ssh) {
  return configured_files(ssh, "userknownhostsfile", "~/.ssh/known_hosts");
}

std::vector<std::string> global_files(const SshSettings& ssh) {
  return configured_files(ssh, "globalknownhostsfile", "/etc/ssh/ssh_known_hosts");
}

/// libssh expands % in a path once more.
void set_file(ssh_session session, ssh_options_e option, const std::string& path) {
  std::string escaped;
  for (const char letter : path) escaped.append(letter == '%' ? 2 : 1, letter);
  ::ssh_options_set(session, option, escaped.c_str());
}

/// As known_hosts spells it.
std::string recorded_name(const SshSettings& ssh) {
  if (ssh.has("hostkeyalias")) return ssh.get("hostkeyalias");
  const std::string name = lower_case(ssh.host_name());
  return ssh.port() == 22 ? name : fmt::format("[{}]:{}", name, ssh.port());
}

using Key = CHandle<ssh_key_struct, ::ssh_key_free>;

Key server_key(ssh_session session) {
  ssh_key key = nullptr;
  if (::ssh_get_server_publickey(session, &key) != SSH_OK) throw LoginError("the host sent no host key");
  return Key(key);
}

std::string base64_of(const Key& key) {
  char* text = nullptr;
  if (::ssh_pki_export_pubkey_base64(key.get(), &text) != SSH_OK) throw LoginError("the host key cannot be read");
  return CHandle<char, ::ssh_string_free_char>(text).get();
}

bool names_host(std::string_view patterns, std::string_view line, const std::string& name) {
  if (!patterns.starts_with('|')) return matches_ssh_patterns(patterns, name);
  ssh_knownhosts_entry* entry = nullptr;
  const int result = ::ssh_known_hosts_parse_line(name.c_str(), std::string(line).c_str(), &entry);
  const CHandle<ssh_knownhosts_entry, ::ssh_knownhosts_entry_free> owner(entry);
  return result == SSH_OK;
}

void search_file(const std::string& path, const std::string& name, KnownHostKeys& known) {
  const std::string text = try_read_file(path, kMaxKnownHostsBytes).value_or("");
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const auto words = split_words(line);
    if (words.size() < 3 || words[0].starts_with('#')) continue;
    const auto key_at = [&](std::size_t index) {
      return KnownHostKeys::Key{std::string(words[index]), std::string(words[index + 1]),
                                fmt::format("{}:{}", path, number)};
    };
    if (words[0] == "@revoked") {
      if (words.size() > 3) known.revoked.push_back(key_at(2));
    } else if (words[0] == "@cert-authority") {
      known.has_authority |= matches_ssh_patterns(words[1], name);
    } else if (names_host(words[0], fmt::format("{} {} {}", words[0], words[1], words[2]), name)) {
      known.keys.push_back(key_at(1));
    }
  }
}

void read_revocation_list(const SshSettings& ssh, KnownHostKeys& known) {
  if (ssh.get("revokedhostkeys").empty()) return;
  const std::string path = ssh.expand_path(ssh.get("revokedhostkeys"));
  const auto text = try_read_file(path, kMaxKnownHostsBytes);
  if (!text) throw LoginError(fmt::format("cannot read {}, which RevokedHostKeys names, to check the host key", path));
  if (text->starts_with("SSHKRL")) {
    throw LoginError(
        fmt::format("libssh cannot check the host key against the revocation list {}; use --rsh ssh", path));
  }
  for (const std::string_view word : split_words(*text)) known.revoked.push_back({"", std::string(word), path});
}

/// The kinds that are on record come first, so that a host with several keys shows one of those.
std::string host_key_algorithms(const KnownHostKeys& known) {
  std::vector<std::string> algorithms = {"ssh-ed25519",         "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384",
                                         "ecdsa-sha2-nistp521", "rsa-sha2-512",        "rsa-sha2-256"};
  std::stable_partition(algorithms.begin(), algorithms.end(), [&](const std::string& algorithm) {
    const std::string type = algorithm.starts_with("rsa") ? "ssh-rsa" : algorithm;
    return std::any_of(known.keys.begin(), known.keys.end(), [&](const auto& key) { return key.type == type; });
  });
  return join(algorithms, ",");
}

/// A home folder that cannot be written is no reason to fail, as in OpenSSH.
void record_key(ssh_session session, const SshSettings& ssh) {
  static std::mutex one_writer;
  const std::vector<std::string> files = user_files(ssh);
  if (files.empty()) return;
  const std::lock_guard lock(one_writer);
  const std::string before = try_read_file(files.front(), kMaxKnownHostsBytes).value_or("");
  if (!before.empty() && !before.ends_with('\n')) {
    const UniqueFd file(::open(files.front().c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (write_all(file.get(), "\n") != 0) return;
  }
  ::ssh_session_update_known_hosts(session);
}

}  // namespace

KnownHostKeys look_up_host_keys(ssh_session session, const Route& route) {
  KnownHostKeys known;
  const std::vector<std::string> user = user_files(route.ssh);
  for (const auto& files : {user, global_files(route.ssh)}) {
    for (const std::string& file : files) search_file(file, recorded_name(route.ssh), known);
  }
  read_revocation_list(route.ssh, known);
  ::ssh_options_set(session, SSH_OPTIONS_HOSTKEYS, host_key_algorithms(known).c_str());
  set_file(session, SSH_OPTIONS_KNOWNHOSTS, user.empty() ? kNoFile : user.front());
  // The socket is ours, so this name and port serve only to record a new key.
  const bool aliased = route.ssh.has("hostkeyalias");
  const std::string name = aliased ? route.ssh.get("hostkeyalias") : route.ssh.host_name();
  const int port = aliased ? 22 : route.ssh.port();
  if (::ssh_options_set(session, SSH_OPTIONS_HOST, name.c_str()) != SSH_OK ||
      ::ssh_options_set(session, SSH_OPTIONS_PORT, &port) != SSH_OK) {
    throw LoginError(fmt::format("libssh does not accept {} port {}; use --rsh ssh", quote(name), port));
  }
  return known;
}

void verify_host_key(ssh_session session, const Route& route, const KnownHostKeys& known) {
  const auto is_shown = [shown = base64_of(server_key(session))](const auto& key) { return key.base64 == shown; };
  if (const auto revoked = std::find_if(known.revoked.begin(), known.revoked.end(), is_shown);
      revoked != known.revoked.end()) {
    throw LoginError(fmt::format("its host key is revoked ({})", revoked->place));
  }
  if (route.host_key_policy == HostKeyPolicy::off || std::any_of(known.keys.begin(), known.keys.end(), is_shown))
    return;
  if (!known.keys.empty()) {
    throw LoginError(
        fmt::format("its host key has changed: it is not the one at {}. If the change is expected, run "
                    "ssh-keygen -R {}",
                    known.keys.back().place, shell_word(recorded_name(route.ssh))));
  }
  if (known.has_authority) {
    throw LoginError(
        "its host key is unknown, and libssh cannot check it against the @cert-authority in known_hosts; "
        "use --rsh ssh");
  }
  if (route.host_key_policy == HostKeyPolicy::strict) {
    throw LoginError(
        "its host key is unknown, and the policy is strict. Add the key to known_hosts, or use "
        "--host-key-policy accept-new");
  }
  record_key(session, route.ssh);
}

}  // namespace hvdrun
