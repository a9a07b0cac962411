#include <algorithm>

#include "launcher/transport/ssh/ssh_client.hpp"
#include "launcher/transport/ssh/ssh_config.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

SshSettings printed_settings(const std::string& more) {
  return SshSettings::parse("user me\nhostname ash\nport 22\n" + more).value();
}

/// `host_name` is what ssh has printed for `one`.
bool share_settings(const std::string& config, const std::string& one, const std::string& other,
                    const std::string& host_name = "") {
  const auto from = host_signature(split_ssh_config(config), one);
  const auto to = host_signature(split_ssh_config(config), other);
  SshSettings printed = printed_settings("canonicalizehostname false\n");
  printed.values["hostname"] = {host_name.empty() ? one : host_name};
  return from && to && transfer_settings(printed, *from, *to);
}

SshSettings without_client(const std::string& host, const std::string& text) {
  const ScratchDirectory directory;
  directory.write("more.conf", "Host ash\n Port 2\nHost nothing\n");
  return settings_without_client({directory.write("config", text), "/no/such/file"}, {"me", "/home/me"}, host, {});
}

TEST_CASE("ssh_config: hosts share a reading only if no line can tell them apart") {
  for (const char* config : {"", "Host *\n Port 2", "Host git\n HostName example.org\n IdentityFile %h",
                             "Match final all\n Port 2", "Match localnetwork 10.0.0.0/8", "# Match exec true"}) {
    INFO(config);
    CHECK(share_settings(config, "n1", "n2"));
  }
  for (const char* config :
       {"Host n1", "host=\"n1\"", "Host * !n2", "Host ?1", "Match host a,N1", "Match originalhost=!n1",
        "Match exec true", "Match all\nMatch !exec=true", "Host n1 n2\n HostName n1", "Include %h.conf",
        "UserKnownHostsFile /%h", "HostName %h.x\nMatch host n1.x", "\"Host\"n1", "=Host n1", "Host n\\1"}) {
    INFO(config);
    CHECK_FALSE(share_settings(config, "n1", "n2"));
  }
  CHECK(share_settings("Host n*\n HostName %h.example", "n1", "n2", "n1.example"));
  const std::string blocks = "Host n1\n HostName 10.0.0.1\n User ann\nHost n2\n HostName 10.0.0.2\n User ann\n";
  CHECK(share_settings(blocks, "n1", "n2", "10.0.0.1"));
  CHECK_FALSE(share_settings(blocks + " Port 2", "n1", "n2", "10.0.0.1"));
  CHECK_FALSE(share_settings(blocks + "Match host 10.0.0.2", "n1", "n2", "10.0.0.1"));
  CHECK(share_settings("", "10.0.0.1", "n2"));
  CHECK_FALSE(share_settings("", "10.1", "n2"));
}

TEST_CASE("ssh_config: a shared reading is the one that ssh gives for the host itself") {
  if (!is_on_path("ssh", read_environment())) {
    WARN("there is no ssh to compare with");
    return;
  }
  const std::string config =
      GENERATE("Host n* !n2\n Port 2\nHost N3\n User ann\n", "Host n1 n2\n HostName n1\n", "Host n1,n2\n Port 2\n",
               "Host n? N?\n HostName %h.X\nMatch final host n2.x\n Port 2\nHost n3.x\n User ann\n",
               "UserKnownHostsFile /%h\nControlPath /%C\n", "Match exec \"test %h = n2\"\n Port 2\n",
               "Host n2\n StrictHostKeyChecking ask\nMatch canonical\n Port 2\n",
               "Host n1\n HostName a\nHost n2\n HostName B\nHost n3\n HostName 10.3\nHost N3\n HostName \"c\"\nHost "
               "N4\n HostName=d\n",
               "Host n1\n HostName a\nHost n2\n HostName b\nHost n3\n HostName c\nHost b\n Port 2\nMatch final host "
               "c\n User ann\n",
               "Host n1\n HostName n1\nHost n2\n HostName b\nHost n3 # N3\n HostName c\nHost *\n HostName %h.x\n",
               "Match host n2\n HostName m\nHost n1\n HostName a\nHost n2\n HostName b\nHost n3\n HostName c\n");
  const ScratchDirectory directory;
  const LoginOptions options{.ssh_arguments = {"-F", directory.write("config", config)}};
  const SshClient sharing(options, "/home/me", "true");
  CommandRunner runner;
  for (const char* name : {"n1", "n2", "n3", "N3", "N4", "127.1"}) {
    INFO(config << name);
    const SshClient alone(options, "/home/me", "true");
    CHECK(sharing.read({name}, runner).values == alone.read({name}, runner).values);
  }
}

TEST_CASE("ssh_config: ssh's arguments count for the reading and the login, after the host's own") {
  if (!is_on_path("ssh", read_environment())) {
    WARN("there is no ssh to ask");
    return;
  }
  const SshClient client({.ssh_arguments = {"-F", "/dev/null", "-p", "2222", "-o", "StrictHostKeyChecking=no"}},
                         "/home/me", "true");
  CommandRunner runner;
  const SshSettings settings = client.read({"ash"}, runner);
  CHECK(settings.port() == 2222);
  CHECK(settings.host_key_policy() == HostKeyPolicy::off);
  CHECK_FALSE(setting_beyond_libssh(settings).has_value());
  CHECK(client.read({.name = "ash", .port = 7}, runner).port() == 7);
  const std::vector<std::string> command = client.request({"ash"}, settings, false, runner).command;
  CHECK(std::ranges::count(command, "2222") == 1);
  CHECK(std::ranges::count(command, "StrictHostKeyChecking=accept-new") == 0);
}

TEST_CASE("ssh_config: libssh gets only the settings that it is known to treat alike") {
  CHECK_FALSE(setting_beyond_libssh(printed_settings("sendenv LC_*\nforwardagent no\nhashknownhosts yes\n")));
  for (const std::string keyword : {"controlpath", "knownhostscommand", "proxyjump", "forwardagent", "sendenv",
                                    "certificatefile", "gssapidelegatecredentials", "settingofthefuture"}) {
    CHECK(setting_beyond_libssh(printed_settings(keyword + " yes\n")) == keyword);
  }
}

TEST_CASE("ssh_config: without a client, plain Host blocks count") {
  const SshSettings settings = without_client("ash",
                                              "Host a?h !elm # ann's\n\tPORT = 1 # note\n IdentityFile \"a b\"\r\n"
                                              "Host *\n Port 2\n HostName %h.example\n IdentityFile c\n");
  CHECK(settings.port() == 1);
  CHECK(settings.host_name() == "ash.example");
  CHECK(settings.user() == "me");
  CHECK(settings.all("identityfile") == std::vector<std::string>{"a b", "c"});
  for (const char* config : {"Host * !ash\n Port 1", "Host ASH\n Port 1", "Host ash,elm\n Port 1",
                             "Host elm\n Include more.conf\n ProxyJump oak", "ProxyJump none\nProxyJump oak"}) {
    CHECK(without_client("ash", config).port() == 22);
  }
  CHECK(without_client("ash", "Include *.conf\nUser ann").port() == 2);
  CHECK(without_client("ash", "Include *.conf\nUser ann").user() == "ann");
}

TEST_CASE("ssh_config: without a client, a line that could lead elsewhere is refused") {
  for (const std::string line :
       {"Match host ash", "ProxyJump oak", "ProxyCommand nc %h %p", "KnownHostsCommand /a", "CanonicalizeHostname yes",
        "Port 22x", "HostName 'ash", "User %u", "Include config"}) {
    CHECK_MENTIONS(message_of<LoginError>([&] { without_client("ash", "\n" + line); }),
                   "config:2 needs OpenSSH's client");
  }
}

TEST_CASE("ssh: only a transient failure is retried") {
  const SshSettings direct = printed_settings("");
  const SshSettings proxied = printed_settings("proxyjump oak\n");
  const std::string proxy_ended = "Connection closed by UNKNOWN port 65535\r\n";
  CHECK(explain_ssh_failure("ssh: connect to host ash port 22: No route to host\r\n", direct).is_transient);
  CHECK(explain_ssh_failure("System is booting up.\nConnection closed by 10.0.0.1 port 22\r\n", direct).is_transient);
  CHECK(explain_ssh_failure("channel 0: open failed: connect failed: Connection refused\r\n" + proxy_ended, proxied)
            .is_transient);
  CHECK_FALSE(explain_ssh_failure("me@oak: Permission denied (publickey).\r\n" + proxy_ended, proxied).is_transient);
  CHECK_FALSE(explain_ssh_failure("sh: 1: exec: nc: not found\n" + proxy_ended, proxied).is_transient);
  CHECK_FALSE(explain_ssh_failure("Bad owner or permissions on config\r\n", direct).is_transient);
  CHECK(explain_ssh_failure("Unable to negotiate with UNKNOWN port 65535: no matching cipher found.\r\n", proxied)
            .cause == "ssh and the host have no cipher in common");
}

}  // namespace
}  // namespace hvdrun
