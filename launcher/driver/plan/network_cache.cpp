#include "launcher/driver/plan/network_cache.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "common/fingerprint.hpp"
#include "launcher/os/expiry.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCacheFilePrefix = "network-";

double epoch_seconds(NetworkCache::Time time) { return Seconds(time.time_since_epoch()).count(); }

}  // namespace

NetworkCache::NetworkCache(const Environment& variables, const std::vector<Host>& hosts,
                           const std::vector<std::string>& interfaces) {
  const auto home = lookup(variables, "HOME");
  directory_ =
      lookup(variables, "XDG_CACHE_HOME").value_or((home ? *home : current_account().home) + "/.cache") + "/hvdrun";
  Fingerprint key;
  for (const Host& host : hosts) key.add(fmt::format("{} {} {}", host.name, host.port.value_or(0), host.address));
  for (const std::string& interface : interfaces) key.add(interface);
  path_ = fmt::format("{}/{}{}.json", directory_, kCacheFilePrefix, key.hex());
}

std::optional<KnownNetwork> NetworkCache::load(Time now) const {
  const auto text = try_read_file(path_, kMaxHostFileBytes);
  if (!text) return std::nullopt;
  try {
    const auto stored = nlohmann::json::parse(*text);
    const Seconds age(epoch_seconds(now) - stored.at("saved").get<double>());
    if (stored.at("format").get<int>() != kFormat || age < Seconds::zero() || age >= kLifetime) return std::nullopt;
    return KnownNetwork{stored.at("fingerprint").get<std::string>(),
                        stored.at("addresses").get<std::vector<std::string>>()};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

void NetworkCache::store(const KnownNetwork& network, Time now) const {
  const nlohmann::json stored = {{"format", kFormat},
                                 {"saved", epoch_seconds(now)},
                                 {"fingerprint", network.fingerprint},
                                 {"addresses", network.addresses}};
  std::error_code ignored;
  if (fs::create_directories(directory_, ignored)) fs::permissions(directory_, fs::perms::owner_all, ignored);
  remove_expired(directory_, std::chrono::ceil<std::chrono::hours>(kLifetime),
                 [](const std::string& name) { return !name.starts_with(kCacheFilePrefix); });
  replace_file(path_, stored.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void NetworkCache::remove() const { ::unlink(path_.c_str()); }

}  // namespace hvdrun
