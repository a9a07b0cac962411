#include "launcher/transport/route.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "common/handles.hpp"
#include "common/text.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {
namespace {

bool shell_command_succeeds(const std::string& command) {
  const pid_t pid =
      spawn({.command = {"/bin/sh", "-c", command}, .environment = read_environment(), .parent_death_signal = SIGKILL});
  int status = -1;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

bool is_own_name(const std::string& name) { return lower_case(name) == lower_case(host_name()); }

struct Resolution {
  std::vector<std::string> addresses;
  std::string error;
};

Resolution resolve(const std::string& name, const std::string& family) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_family = family == "inet" ? AF_INET : family == "inet6" ? AF_INET6 : AF_UNSPEC;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, &hints, &first); error != 0) {
    return {.error = ::gai_strerror(error)};
  }
  const CHandle<addrinfo, ::freeaddrinfo> owner(first);
  Resolution resolution;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    resolution.addresses.push_back(numeric_address(*entry->ai_addr));
  }
  return resolution;
}

HostKeyPolicy configured_policy(const SshSettings& ssh) {
  const std::string word = lower_case(ssh.get("stricthostkeychecking"));
  if (word == "no" || word == "off" || word == "false") return HostKeyPolicy::off;
  // Nobody can be asked, so "ask" means no.
  if (word == "yes" || word == "true" || word == "ask") return HostKeyPolicy::strict;
  return HostKeyPolicy::accept_new;
}

/// Jump hosts go through OpenSSH's client, as they do for OpenSSH itself.
std::vector<std::string> jump_command(const SshSettings& ssh, const LoginOptions& options) {
  std::vector<std::string> command = {"ssh", "-o", "BatchMode=yes"};
  if (options.host_key_policy || !ssh.has("stricthostkeychecking")) {
    command.insert(command.end(), {"-o", openssh_option(options.host_key_policy.value_or(HostKeyPolicy::accept_new))});
  }
  if (!options.identity_file.empty()) command.insert(command.end(), {"-i", options.identity_file});
  const std::string hops = ssh.expand(ssh.get("proxyjump"));
  const std::size_t comma = hops.rfind(',');
  if (comma != std::string::npos) command.insert(command.end(), {"-J", hops.substr(0, comma)});
  std::string last = hops.substr(comma + 1);
  if (last.starts_with("ssh://")) last.erase(0, 6);
  const std::size_t colon = last.rfind(':');
  if (colon != std::string::npos && !last.ends_with(']')) {
    command.insert(command.end(), {"-p", last.substr(colon + 1)});
    last.resize(colon);
  }
  std::erase_if(last, [](char letter) { return letter == '[' || letter == ']'; });
  command.insert(command.end(), {"-W", fmt::format("[{}]:{}", ssh.host_name(), ssh.port()), "--", last});
  return command;
}

}  // namespace

RoutePlanner::RoutePlanner(LoginOptions options)
    : options_(std::move(options)),
      account_(current_account()),
      config_({account_.home + "/.ssh/config", "/etc/ssh/ssh_config"}, account_.home) {
  for (const InterfaceAddress& address : list_interface_addresses()) own_addresses_.push_back(address.address);
}

Route RoutePlanner::plan(const Host& host) const {
  Route route;
  SshSettings& ssh = route.ssh;
  ssh.original_host = host.name;
  ssh.account = account_;
  if (!host.user.empty()) ssh.set("user", {host.user});
  if (const auto port = host.port ? host.port : options_.port) ssh.set("port", {std::to_string(*port)});
  config_.apply(ssh, shell_command_succeeds);
  route.host_key_policy = options_.host_key_policy.value_or(configured_policy(ssh));
  if (!ssh.get("proxyjump").empty()) route.proxy = jump_command(ssh, options_);
  if (!ssh.get("proxycommand").empty()) route.proxy = {"/bin/sh", "-c", ssh.expand(ssh.get("proxycommand"), true)};

  // A port or user of its own says that the entry is a tunnel, a container or another account, though it leads here.
  const bool aliased = lower_case(ssh.host_name()) != lower_case(host.name);
  const bool own_login = host.port || (!host.user.empty() && host.user != account_.name) ||
                         (aliased && (ssh.port() != 22 || ssh.user() != account_.name));
  route.local = !own_login && (lower_case(host.name) == "localhost" || (is_own_name(ssh.host_name()) && !aliased));
  if (!route.local && options_.rsh.empty() && !config_.problem().empty()) throw LoginError(config_.problem());
  if (route.local || !route.proxy.empty()) return route;

  Resolution resolution = resolve(ssh.host_name(), lower_case(ssh.get("addressfamily")));
  route.addresses = std::move(resolution.addresses);
  route.local = !own_login && is_own_address(route.addresses);
  // To --rsh the name may be a pod or a queue.
  if (route.addresses.empty() && options_.rsh.empty()) {
    throw LoginError(fmt::format("unknown host name {}: {}", quote(ssh.host_name()), resolution.error), true);
  }
  return route;
}

bool RoutePlanner::is_own_address(const std::vector<std::string>& addresses) const {
  return std::find_first_of(addresses.begin(), addresses.end(), own_addresses_.begin(), own_addresses_.end()) !=
         addresses.end();
}

}  // namespace hvdrun
