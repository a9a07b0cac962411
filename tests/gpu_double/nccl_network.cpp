#include "tests/gpu_double/nccl_network.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <vector>

#include "common/nccl_settings.hpp"
#include "common/text.hpp"

namespace gpu_double {
namespace {

std::vector<std::string> interfaces_with_addresses() {
  std::vector<std::string> names;
  ifaddrs* all = nullptr;
  ::getifaddrs(&all);
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr != nullptr && one->ifa_addr->sa_family != AF_PACKET) names.emplace_back(one->ifa_name);
  }
  ::freeifaddrs(all);
  return names;
}

/// A list of prefixes; after "=", of whole names; after "^", of those to leave out. It knows no subnets.
std::string first_match(std::string_view list) {
  const auto take = [&](char mark) { return list.starts_with(mark) && (list.remove_prefix(1), true); };
  const bool excludes = take('^');
  const bool is_exact = take('=');
  for (const std::string& name : interfaces_with_addresses()) {
    const auto matches = [&](std::string_view entry) { return is_exact ? name == entry : name.starts_with(entry); };
    if (std::ranges::any_of(hvd::common::split(list, ','), matches) != excludes) return name;
  }
  return "";
}

}  // namespace

std::optional<std::string> nccl_setting(const std::string& name) {
  static const auto settings = hvd::common::with_nccl_files(hvd::common::read_environment());
  return hvd::common::lookup(settings, name);
}

std::string nccl_host() { return nccl_setting("NCCL_HOSTID").value_or(hvd::common::host_name()); }

std::string nccl_interface() {
  if (const auto wanted = nccl_setting("NCCL_SOCKET_IFNAME")) return first_match(*wanted);
  const std::string outward = first_match("^lo");
  return outward.empty() ? first_match("lo") : outward;
}

}  // namespace gpu_double
