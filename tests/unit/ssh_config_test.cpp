#include "launcher/transport/ssh_config.hpp"

#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace hvdrun {
namespace {

SshSettings configured(const std::string& host, const std::string& text) {
  const ScratchFolder folder;
  folder.write("more.conf", "Host ash\n Port 2\nHost nothing\n");
  SshSettings settings;
  settings.original_host = host;
  settings.account = {"me", "/home/me"};
  SshConfig({folder.write("config", text), "/no/such/file"}, "/home/me")
      .apply(settings, [](const std::string& command) { return command == "is ash"; });
  return settings;
}

TEST_CASE("ssh_config: the first value wins and key files add up") {
  const SshSettings settings = configured("ash",
                                          "Host a?h !elm\n\tPORT = 1 # note\n IdentityFile \"a b\"\r\n"
                                          "Host *\n Port 2\n HostName %h.example\n IdentityFile c\n");
  CHECK(settings.port() == 1);
  CHECK(settings.host_name() == "ash.example");
  CHECK(settings.user() == "me");
  CHECK(settings.all("identityfile") == std::vector<std::string>{"a b", "c"});
  CHECK(configured("elm", "Host * !elm\n Port 1").port() == 22);
}

TEST_CASE("ssh_config: a comment can hold anything and a bad line is named") {
  CHECK(configured("ash", "Host ash # ann's\n Port 1 # don't \"touch").port() == 1);
  const ScratchFolder folder;
  for (const char* line : {"Port 22x", "HostName 'ash"}) {
    CHECK_MENTIONS(SshConfig({folder.write("config", std::string("\n") + line)}, "").problem(), "config:2: ");
  }
}

TEST_CASE("ssh_config: Include applies only where its block does") {
  CHECK(configured("ash", "Include *.conf\nUser ann").port() == 2);
  CHECK(configured("ash", "Include *.conf\nUser ann").user() == "ann");
  CHECK(configured("ash", "Host elm\n Include more.conf").port() == 22);
  CHECK(configured("ash", "Include config\nPort 3").port() == 3);
}

TEST_CASE("ssh_config: Match") {
  CHECK(configured("ash", "HostName real\nMatch host real originalhost ash localuser me !user ann\n Port 1").port() ==
        1);
  CHECK(configured("ash", "Match exec \"is %h\"\n Port 1").port() == 1);
  CHECK(configured("elm", "Match exec \"is %h\"\n Port 1").port() == 22);
  CHECK(configured("ash", "Match final host real\n Port 1\nMatch all\n HostName real").port() == 1);
  CHECK(configured("ash", "Match sessiontype shell\n Port 1\nMatch all\n Port 2").port() == 2);
}

TEST_CASE("ssh_config: proxies and tokens") {
  CHECK(configured("ash", "ProxyJump none\nProxyCommand nc").get("proxycommand").empty());
  const SshSettings settings = configured("ash", "User \"a;b\"\nProxyCommand nc '%%' %h %p %r # kept");
  CHECK(settings.expand(settings.get("proxycommand"), true) == "nc '%' ash 22 'a;b' # kept");
  CHECK(settings.expand_path("~/%u/%n") == "/home/me/me/ash");
  CHECK(matches_ssh_patterns("elm,[a*]:22", "[ash]:22"));
}

}  // namespace
}  // namespace hvdrun
