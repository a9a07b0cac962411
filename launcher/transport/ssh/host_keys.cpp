#include "launcher/transport/ssh/host_keys.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_config.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

// A hashed name is |1|SALT|HMAC-SHA1, with both in Base64.
constexpr int kSha1Bytes = 20;
constexpr int kSha1Letters = 28;
using Sha1Buffer = std::array<unsigned char, kSha1Letters + 1>;

std::string sha1_in_base64(const Sha1Buffer& bytes) {
  Sha1Buffer letters{};
  ::EVP_EncodeBlock(letters.data(), bytes.data(), kSha1Bytes);
  return {letters.begin(), letters.begin() + kSha1Letters};
}

std::string hashed_name(const std::string& name, const Sha1Buffer& salt) {
  Sha1Buffer hash{};
  const auto* bytes = reinterpret_cast<const unsigned char*>(name.data());
  if (::HMAC(::EVP_sha1(), salt.data(), kSha1Bytes, bytes, name.size(), hash.data(), nullptr) == nullptr) {
    throw LoginError("OpenSSL cannot hash a name for known_hosts");
  }
  return fmt::format("|1|{}|{}", sha1_in_base64(salt), sha1_in_base64(hash));
}

/// `hosts` is the first field of a line.
bool names_host(std::string_view hosts, const std::string& name) {
  if (hosts.starts_with("|1|") && hosts.size() > 3 + kSha1Letters) {
    Sha1Buffer salt{};
    ::EVP_DecodeBlock(salt.data(), reinterpret_cast<const unsigned char*>(&hosts[3]), kSha1Letters);
    return hashed_name(name, salt) == hosts;
  }
  std::vector<std::string> patterns;
  for (const std::string_view pattern : split(hosts, ',')) patterns.push_back(lower_case(pattern));
  return matches_ssh_patterns(patterns, name);
}

void search_file(const std::string& path, const std::string& name_without_port, KnownHostKeys& known) {
  const std::string text = try_read_file(path, kMaxSshFileBytes).value_or("");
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
      known.has_authority |= names_host(words[0], known.name) || names_host(words[0], name_without_port);
    } else if (names_host(words[0], known.name)) {
      known.keys.push_back(key());
    } else if (name_without_port != known.name && names_host(words[0], name_without_port)) {
      known.keys_without_port.push_back(key());
    }
  }
}

const HostKey* find_key(const std::vector<HostKey>& keys, const HostKey& shown) {
  const auto found = std::ranges::find(keys, shown.base64, &HostKey::base64);
  return found == keys.end() ? nullptr : &*found;
}

/// A home directory that cannot be written is no reason to fail, as in OpenSSH.
void record_key(const HostKey& key, const KnownHostKeys& known) {
  Sha1Buffer salt{};
  ::RAND_bytes(salt.data(), kSha1Bytes);
  const std::string name = known.hashes_new_names ? hashed_name(known.name, salt) : known.name;
  const std::string& path = known.file_for_new_keys;
  ::mkdir(std::filesystem::path(path).parent_path().c_str(), 0700);
  end_last_line(path);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (file) write_all(file.get(), fmt::format("{} {} {}\n", name, key.type, key.base64));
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
                      .file_for_new_keys = user_files.empty() ? "" : user_files.front(),
                      .hashes_new_names = lower_case(settings.get("hashknownhosts")) == "yes"};
  for (const std::string& file : user_files) search_file(file, name, known);
  for (const std::string& file : global_files) search_file(file, name, known);
  if (!known.keys.empty()) known.keys_without_port.clear();
  return known;
}

void check_host_key(const HostKey& shown, const KnownHostKeys& known, HostKeyPolicy policy) {
  if (const HostKey* revoked = find_key(known.revoked, shown)) throw LoginError(revoked_key_cause(revoked->place));
  const bool is_known = find_key(known.keys, shown) != nullptr || find_key(known.keys_without_port, shown) != nullptr;
  if (is_known || policy == HostKeyPolicy::off) return;
  if (!known.keys.empty()) throw LoginError(changed_key_cause(known.keys.back().place, known.name));
  if (known.has_authority) {
    throw LoginError(
        "the @cert-authority for it in known_hosts needs OpenSSH's client, and there is no ssh on the PATH");
  }
  if (policy == HostKeyPolicy::strict || known.file_for_new_keys.empty()) throw LoginError(unknown_key_cause());
  record_key(shown, known);
}

}  // namespace hvdrun
