#include "launcher/hosts/host_list.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/text_file.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxHostWarnings = 5;

template <class Setting>
void merge_setting(Setting& kept, const Setting& given, std::string_view key, const std::string& host) {
  if (given.empty()) return;
  if (!kept.empty() && kept != given) {
    throw UsageError(fmt::format("{} is listed earlier with another {}; a host can have only one", host, key));
  }
  kept = given;
}

}  // namespace

HostListBuilder::HostListBuilder(std::string origin, HostListRules rules) : rules_(rules) {
  list_.origin = std::move(origin);
}

void HostListBuilder::add_text(std::string_view text, std::string_view source, bool numbered) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const auto place = [&] { return numbered ? fmt::format("{}:{}", printable(source), number) : std::string(source); };
    try {
      for (HostEntry& entry : parse_host_line(line)) {
        if (entry.slots_look_like_port) {
          warn(fmt::format("{0}: {1} gets {2} slots. For an SSH port, write port={2} or use -p", place(),
                           entry.names.front(), entry.settings.slots));
        }
        if (!entry.ignored_key.empty()) {
          warn(fmt::format("{}: {}= is ignored; use {}", place(), entry.ignored_key,
                           entry.ignored_key == "ifhn" ? "address=IP or --network-interface" : "--bind-to"));
        }
        for (const std::string& name : entry.names) {
          if (add(name, entry)) warn(fmt::format("{}: {} is listed again; its slots add up", place(), name));
        }
      }
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("{}: {}\n    {}\n{}", place(), error.what(), printable(trim(line)), accepted_host_forms()));
    }
  }
}

bool HostListBuilder::add(std::string name, const HostEntry& entry) {
  ++entries_;
  if (entries_ > kMaxHostEntries) throw UsageError(fmt::format("more than the limit of {} entries", kMaxHostEntries));
  const Host& given = entry.settings;
  const int slots = entry.slots_given ? given.slots : rules_.default_slots;
  list_.has_bare_names |= !entry.slots_given;

  const auto [place, is_new] =
      index_.try_emplace(host_identity(name, given.port, rules_.default_port), list_.hosts.size());
  if (is_new) {
    if (list_.hosts.size() == kMaxHosts) throw UsageError(fmt::format("more than the limit of {} hosts", kMaxHosts));
    Host& host = list_.hosts.emplace_back(given);
    host.name = std::move(name);
    host.slots = slots;
    counted_.push_back(entry.slots_given);
    return false;
  }

  Host& host = list_.hosts[place->second];
  merge_setting(host.user, given.user, "user", host.name);
  merge_setting(host.gpus, given.gpus, "gpus", host.name);
  merge_setting(host.address, given.address, "address", host.name);
  merge_setting(host.wdir, given.wdir, "wdir", host.name);
  host.slots = rules_.repeats_add_up ? host.slots + slots : slots;
  if (host.slots > kMaxSlotsPerHost) {
    throw UsageError(fmt::format("the slots of {} add up to more than the limit of {}", host.name, kMaxSlotsPerHost));
  }
  const bool counted_twice = counted_[place->second] && entry.slots_given;
  counted_[place->second] = counted_[place->second] || entry.slots_given;
  return counted_twice && rules_.repeats_add_up;
}

void HostListBuilder::warn(std::string warning) {
  if (list_.warnings.size() < kMaxHostWarnings) list_.warnings.push_back(std::move(warning));
}

HostList HostListBuilder::finish() && {
  const bool had_hosts = !list_.hosts.empty();
  for (std::size_t index = 0; index < list_.hosts.size() && rules_.slot_count != SlotCount::listed; ++index) {
    if (counted_[index]) continue;
    list_.hosts[index].slots = 1;
    list_.hosts[index].slot_count = rules_.slot_count;
  }
  std::erase_if(list_.hosts, [](const Host& host) { return host.slots == 0; });
  if (list_.hosts.empty() && !rules_.may_be_empty) {
    throw UsageError(
        fmt::format("{} lists no host{}.\n{}", list_.origin, had_hosts ? " with slots" : "", accepted_host_forms()));
  }
  return std::move(list_);
}

std::string host_identity(std::string_view name, std::optional<int> port, std::optional<int> default_port) {
  return port && port != default_port ? fmt::format("{} {}", lower_case(name), *port) : lower_case(name);
}

HostList parse_host_list(std::string_view text, std::string_view flag, HostListRules rules) {
  HostListBuilder builder(std::string(flag), rules);
  builder.add_text(normalize_text(text), flag, false);
  return std::move(builder).finish();
}

HostList read_hostfiles(const std::vector<std::string>& paths, HostListRules rules) {
  HostListBuilder builder("the hostfile " + quote(join(paths, "' with '")), rules);
  for (const std::string& path : paths)
    builder.add_text(read_text_file(path, "hostfile", kMaxHostFileBytes), path, true);
  return std::move(builder).finish();
}

}  // namespace hvdrun
