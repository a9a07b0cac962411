#include "launcher/transport/ssh/route.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/transport/agent_command.hpp"
#include "launcher/transport/ssh/ssh_config.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "launcher/transport/ssh/ssh_login.hpp"
#include "launcher/transport/ssh/tcp_connect.hpp"

namespace hvdrun {
namespace {

bool is_own_name(const std::string& name) { return lower_case(name) == lower_case(host_name()); }

bool is_alias(const std::string& name, const SshSettings& ssh) {
  return lower_case(ssh.host_name()) != lower_case(name);
}

bool is_listening(const std::vector<std::string>& addresses, int port) try {
  tcp_connect(addresses, port, -1);
  return true;
} catch (const LoginError&) {
  return false;
}

}  // namespace

RoutePlanner::RoutePlanner(LoginOptions options) : options_(std::move(options)), account_(current_account()) {
  for (const InterfaceAddress& address : list_interface_addresses()) own_addresses_.push_back(address.address);
}

const SshClient& RoutePlanner::client() const {
  std::call_once(client_made_, [this] {
    if (options_.rsh.empty()) crypto_loaded_ = std::async(std::launch::async, preload_crypto);
    client_.emplace(options_, account_.home, agent_command(options_, true).line);
  });
  return client_.value();
}

SshSettings RoutePlanner::read_settings(const Host& host, CommandRunner& runner) const {
  if (client().exists()) return client().read(host, runner);
  if (!options_.ssh_arguments.empty()) {
    throw LoginError(fmt::format("the arguments {} need OpenSSH's client, and there is no ssh on the PATH",
                                 quote(join(options_.ssh_arguments, " "))));
  }
  SshSettings given;
  if (!host.user.empty()) given.values["user"] = {host.user};
  if (host.port) given.values["port"] = {std::to_string(*host.port)};
  return settings_without_client({account_.home + "/.ssh/config", "/etc/ssh/ssh_config"}, account_, host.name, given);
}

Route RoutePlanner::plan(Host host, CommandRunner& runner) const {
  // An entry with its own port or user is a tunnel, a container or another account, even if its address is ours.
  const bool has_own_login = host.port || (!host.user.empty() && host.user != account_.name);
  if (!has_own_login && lower_case(host.name) == "localhost") return {.local = true};
  if (!host.port) host.port = options_.port;

  const bool may_use_libssh = options_.rsh.empty() && (client().is_openssh() || !client().exists());
  Route route;
  try {
    route.ssh = read_settings(host, runner);
  } catch (const LoginError&) {
    // A wrapper or an --rsh command may not need ssh's settings, and reports its own errors.
    if (may_use_libssh && (has_own_login || !is_own_name(host.name))) throw;
  }
  const std::string name = route.ssh.has("hostname") ? route.ssh.host_name() : host.name;
  const bool may_be_local = !has_own_login && !route.ssh.has_proxy();
  // A machine's own name need not resolve, and the lookup can be slow.
  if (may_be_local && is_own_name(name) && is_usual_login(host.name, route.ssh)) return {.local = true};
  Resolution resolution;
  if (!route.ssh.has_proxy()) resolution = resolve(name, lower_case(route.ssh.get("addressfamily")));
  route.addresses = std::move(resolution.addresses);
  const bool leads_here =
      is_own_name(name) || std::ranges::find_first_of(route.addresses, own_addresses_) != route.addresses.end();
  if (may_be_local && leads_here && !is_tunnel(host.name, route)) return {.local = true};

  if (may_use_libssh) route.libssh = plan_libssh_login(route.ssh, options_, account_.home, client().exists());
  if (route.libssh && route.addresses.empty()) {
    throw LoginError(fmt::format("unknown host name {}: {}", quote(name), resolution.error), true);
  }
  if (!options_.rsh.empty() && !is_named_ssh(options_.rsh)) {
    route.command = rsh_request(options_, host);
  } else if (client().exists() || !route.libssh) {
    route.command = client().request(host, route.ssh, route.addresses.size() > 1, runner);
    const std::string files = route.ssh.get("userknownhostsfile");
    if (!route.libssh && files.starts_with('/')) end_last_line(files.substr(0, files.find(' ')));
  }
  return route;
}

bool RoutePlanner::is_usual_login(const std::string& name, const SshSettings& ssh) const {
  if (ssh.values.empty()) return true;
  if (is_alias(name, ssh)) return ssh.port() == 22 && ssh.user() == account_.name;
  // A port for all hosts says nothing about this one.
  return ssh.port() == 22 || options_.port || !options_.ssh_arguments.empty();
}

/// A Port in ssh_config may be that of a container or a tunnel, or that of all the other hosts. Only in the first case
/// does something have to listen there.
bool RoutePlanner::is_tunnel(const std::string& name, const Route& route) const {
  if (is_usual_login(name, route.ssh)) return false;
  return is_alias(name, route.ssh) || is_listening(route.addresses, route.ssh.port());
}

}  // namespace hvdrun
