#include "launcher/transport/ssh/host_keys.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <libssh/libssh.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/login_error.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "launcher/transport/ssh/ssh_patterns.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxKnownHostsBytes = std::size_t{256} << 20;

/// `words` are the hosts, the type and the key.
bool names_host(std::span<const std::string_view> words, const std::string& name) {
  if (!words[0].starts_with('|')) return matches_ssh_patterns(split(lower_case(words[0]), ','), name);
  const std::string line = fmt::format("{} {} {}", words[0], words[1], words[2]);
  ssh_knownhosts_entry* entry = nullptr;
  const int result = ::ssh_known_hosts_parse_line(name.c_str(), line.c_str(), &entry);
  const CHandle<ssh_knownhosts_entry, ::ssh_knownhosts_entry_free> owner(entry);
  // An error is a key that libssh cannot read, on a line that may be this host's.
  return result != SSH_AGAIN;
}

void search_file(const std::string& path, const std::string& name_without_port, KnownHostKeys& known) {
  const std::string text = try_read_file(path, kMaxKnownHostsBytes).value_or("");
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const std::vector<std::string_view> all_words = split_words(line);
    const std::string_view marker = !all_words.empty() && all_words[0].starts_with('@') ? all_words[0] : "";
    const auto words = std::span(all_words).subspan(marker.empty() ? 0 : 1);
    if (words.size() < 3 || words[0].starts_with('#')) continue;
    const auto key = [&] {
      return HostKey{std::string(words[1]), std::string(words[2]), fmt::format("{}:{}", path, number)};
    };
    if (marker == "@revoked") {
      known.revoked.push_back(key());
    } else if (!marker.empty()) {
      known.has_authority |= names_host(words, known.name) || names_host(words, name_without_port);
    } else if (names_host(words, known.name)) {
      known.keys.push_back(key());
    } else if (name_without_port != known.name && names_host(words, name_without_port)) {
      known.keys_without_port.push_back(key());
    }
  }
}

const HostKey* find_key(const std::vector<HostKey>& keys, const HostKey& shown) {
  const auto found = std::ranges::find(keys, shown.base64, &HostKey::base64);
  return found == keys.end() ? nullptr : &*found;
}

bool is_on_record(const HostKey& shown, const KnownHostKeys& known) {
  const HostKey* key = find_key(known.keys.empty() ? known.keys_without_port : known.keys, shown);
  return key != nullptr && key->type == shown.type;
}

/// As with `UserKnownHostsFile /dev/null`, which is usual on clusters that are made anew for each job.
bool takes_any_key(const KnownHostKeys& known, HostKeyPolicy policy) {
  return known.keys.empty() && policy != HostKeyPolicy::strict && known.file_for_new_keys == "/dev/null";
}

/// A home directory that cannot be written is no reason to fail, as in OpenSSH.
void record_key(const HostKey& key, const KnownHostKeys& known) {
  const std::string& path = known.file_for_new_keys;
  ::mkdir(std::filesystem::path(path).parent_path().c_str(), 0700);
  end_last_line(path);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (file) write_all(file.get(), fmt::format("{} {} {}\n", known.name, key.type, key.base64));
}

}  // namespace

void end_last_line(const std::string& path) {
  static std::mutex one_writer;
  const std::lock_guard lock(one_writer);
  const UniqueFd file(::open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC));
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  char last = '\n';
  if (size > 0 && ::pread(file.get(), &last, 1, size - 1) == 1 && last != '\n') write_all(file.get(), "\n");
}

KnownHostKeys look_up_host_keys(const SshSettings& settings, const std::vector<std::string>& user_files,
                                const std::vector<std::string>& global_files) {
  const bool has_alias = settings.has("hostkeyalias");
  const std::string name = lower_case(has_alias ? settings.get("hostkeyalias") : settings.host_name());
  KnownHostKeys known{.name = has_alias || settings.port() == 22 ? name : fmt::format("[{}]:{}", name, settings.port()),
                      .file_for_new_keys = user_files.empty() ? "" : user_files.front()};
  for (const std::string& file : user_files) search_file(file, name, known);
  for (const std::string& file : global_files) search_file(file, name, known);
  if (!known.keys.empty()) known.keys_without_port.clear();
  return known;
}

bool can_be_sure(const KnownHostKeys& known, HostKeyPolicy policy) {
  if (known.has_authority) return false;
  return !known.keys.empty() || !known.keys_without_port.empty() || takes_any_key(known, policy);
}

bool is_surely_good(const HostKey& shown, const KnownHostKeys& known, HostKeyPolicy policy) {
  if (find_key(known.revoked, shown) != nullptr) return false;
  return is_on_record(shown, known) || (takes_any_key(known, policy) && !known.has_authority);
}

void judge_host_key(const HostKey& shown, const KnownHostKeys& known, HostKeyPolicy policy) {
  if (const HostKey* revoked = find_key(known.revoked, shown)) throw LoginError(revoked_key_cause(revoked->place));
  if (policy == HostKeyPolicy::off) return;
  if (!known.keys.empty()) throw LoginError(changed_key_cause(known.keys.back().place, known.name));
  if (known.has_authority) {
    throw LoginError(
        "the @cert-authority for it in known_hosts needs OpenSSH's client, and there is no ssh on the PATH");
  }
  if (policy == HostKeyPolicy::strict) throw LoginError(unknown_key_cause());
  record_key(shown, known);
}

}  // namespace hvdrun
