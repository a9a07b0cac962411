#include "launcher/transport/ssh/ssh_client.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"

namespace hvdrun {
namespace {

constexpr int kMaxJumpHosts = 8;

void append_words(std::vector<std::string>& words, const std::vector<std::string>& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// The file is mapped, since copying it would add a millisecond to every launch.
bool is_openssh_binary(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto size = static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END));
  void* bytes = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (bytes == MAP_FAILED) return false;
  const bool found = std::memcmp(bytes, "\177ELF", 4) == 0 && ::memmem(bytes, size, "OpenSSH_", 8) != nullptr;
  ::munmap(bytes, size);
  return found;
}

/// From `[USER@]HOST[:PORT]`, where an address is in brackets.
Host parse_jump_host(std::string_view text) {
  Host host;
  if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
    host.user = text.substr(0, at);
    text.remove_prefix(at + 1);
  }
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    host.port = parse_number<int>(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  host.name = text;
  std::erase_if(host.name, [](char letter) { return letter == '[' || letter == ']'; });
  return host;
}

/// Any other value, such as one with a token, is left to OpenSSH.
bool is_plain_jump(std::string_view jumps) {
  return is_word_of(jumps, "_.-@:,[]") && !jumps.starts_with('-') && !contains_any(jumps, {",-", "@-", "[-"});
}

}  // namespace

bool is_named_ssh(const std::vector<std::string>& command) {
  return !command.empty() && std::filesystem::path(command.front()).filename() == "ssh";
}

SshClient::SshClient(const LoginOptions& options, std::string home, std::string remote_command)
    : options_(options),
      home_(std::move(home)),
      remote_command_(std::move(remote_command)),
      program_(is_named_ssh(options.rsh) ? options.rsh : Words{"ssh"}) {
  // These arguments are then for the --rsh command.
  if (!options_.rsh.empty() && !is_named_ssh(options_.rsh)) options_.ssh_arguments.clear();
  const Environment environment = read_environment();
  exists_ = is_on_path(program_.front(), environment);
  is_openssh_ = exists_ && is_openssh_binary(find_program(program_.front(), environment, ""));
}

/// For each setting ssh takes the first value, except from a flag such as -T.
SshClient::Words SshClient::base_command(const Host& host, const std::string& jumps, const Words& overrides) const {
  Words words = program_;
  append_words(words, {"-o", "BatchMode=yes", "-o", "RemoteCommand=none", "-o", "PermitLocalCommand=no"});
  // The forwardings of ssh_config are for the user's own sessions, and would clash with those and with each other.
  const bool may_ask_for_forwardings = !options_.rsh.empty() || !options_.ssh_arguments.empty();
  append_words(words, may_ask_for_forwardings ? Words{"-o", "ExitOnForwardFailure=no"}
                                              : Words{"-o", "ClearAllForwardings=yes", "-o", "ForwardX11=no"});
  if (!host.user.empty()) append_words(words, {"-l", host.user});
  if (host.port) append_words(words, {"-p", std::to_string(*host.port)});
  if (options_.host_key_policy) append_words(words, {"-o", openssh_option(*options_.host_key_policy)});
  append_words(words, overrides);
  if (!jumps.empty()) append_words(words, {"-o", "ProxyJump=" + jumps});
  append_words(words, options_.ssh_arguments);
  words.emplace_back("-T");
  return words;
}

SshSettings SshClient::read(const Host& host, CommandRunner& runner, const std::string& jumps) const {
  const std::string arguments = lower_case(join(options_.ssh_arguments, " "));
  const bool may_share = is_openssh_ && program_.size() == 1 && !contains_any(arguments, {"%", "hostname"});
  SshSettings settings = reader_.read({base_command(host, jumps, {}), host.name, remote_command_, may_share}, runner);
  if (!settings.host_key_policy() && contains_any(arguments, {"stricthostkeychecking"})) {
    settings.values["stricthostkeychecking"] = {"ask"};
  }
  return settings;
}

SshClient::Words SshClient::login_overrides(const SshSettings& settings) const {
  // A quieter level would hide why a login fails.
  Words words = {"-o", "LogLevel=INFO"};
  // Clients that rewrite known_hosts at the same time lose each other's new keys.
  append_words(words, {"-o", "UpdateHostKeys=no"});
  if (!settings.values.empty() && !settings.host_key_policy()) {
    append_words(words, {"-o", openssh_option(HostKeyPolicy::accept_new)});
  }
  // A master that is, or depends on, one of this job's processes would take other sessions along when the job ends.
  if (settings.get("controlpersist") == "no" || settings.has_proxy()) append_words(words, {"-o", "ControlMaster=no"});
  if (options_.identity_file.empty()) return words;
  append_words(words, {"-i", options_.identity_file});
  // ssh's -i replaces the default keys, while hvdrun's only comes before them.
  for (const std::string& file : settings.all("identityfile")) {
    const bool is_default = file.starts_with("~/.ssh/id_") && is_plain_word(file.substr(1));
    if (is_default && ::access((home_ + file.substr(1)).c_str(), F_OK) == 0) {
      append_words(words, {"-o", "IdentityFile=" + file});
    }
  }
  return words;
}

/// ssh passes none of its options on to a jump host: not the host key policy, -i or BatchMode. So this spells out the
/// ProxyCommand that ssh would make, with those options. The command is passed in an environment variable, because a
/// ProxyCommand is run by the user's shell, whose quoting rules are unknown.
SshClient::Words SshClient::jump_options(const SshSettings& settings, int depth, Environment& environment,
                                         CommandRunner& runner) const {
  const std::string jumps = settings.get("proxyjump");
  const bool has_own_arguments = program_.size() > 1 || !options_.ssh_arguments.empty();
  if (!is_plain_jump(jumps) || !is_openssh_ || has_own_arguments) return {};
  if (depth == kMaxJumpHosts) throw LoginError("its jump hosts form a loop; see ProxyJump in ssh_config");
  const std::size_t comma = jumps.rfind(',');
  const std::string earlier = comma == std::string::npos ? "" : jumps.substr(0, comma);
  const Host jump_host = parse_jump_host(std::string_view(jumps).substr(comma + 1));
  const SshSettings jump_settings = read(jump_host, runner, earlier);

  Words overrides = login_overrides(jump_settings);
  append_words(overrides, jump_options(jump_settings, depth + 1, environment, runner));
  Words command = base_command(jump_host, earlier, overrides);
  append_words(command, {"-W", fmt::format("[{}]:{}", settings.host_name(), settings.port()), jump_host.name});
  const std::string variable = fmt::format("HVD_JUMP_COMMAND_{}", depth);
  environment[variable] = shell_line(command);

  Words words = {"-o", fmt::format(R"(ProxyCommand=/bin/sh -c 'eval "exec ${}"')", variable), "-o",
                 "ProxyUseFdpass=no"};
  // From OpenSSH 9.6 on, the name of a master's socket can depend on ProxyJump.
  const std::string socket = settings.get("controlpath");
  if (!socket.empty() && !contains_any(socket, {"%", "$"})) append_words(words, {"-S", socket});
  return words;
}

SpawnRequest SshClient::request(const Host& host, const SshSettings& settings, bool has_several_addresses,
                                CommandRunner& runner) const {
  SpawnRequest request{.environment = read_environment(), .parent_death_signal = SIGTERM};
  request.environment["SSH_ASKPASS_REQUIRE"] = "never";
  Words overrides = login_overrides(settings);
  // ssh would wait minutes for a dead address before it tries the next.
  if (has_several_addresses && settings.get("connecttimeout") == "none")
    append_words(overrides, {"-o", "ConnectTimeout=5"});
  // A client that does not print these would refuse them.
  if (settings.has("sessiontype")) {
    append_words(overrides, {"-o", "SessionType=default", "-o", "StdinNull=no", "-o", "ForkAfterAuthentication=no"});
  }
  append_words(overrides, jump_options(settings, 0, request.environment, runner));
  request.command = base_command(host, "", overrides);
  append_words(request.command, {host.name, remote_command_});
  return request;
}

}  // namespace hvdrun
