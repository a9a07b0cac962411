// What users and schedulers write.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/cli/config_file.hpp"
#include "launcher/cli/settings.hpp"
#include "launcher/hosts/allocation.hpp"
#include "launcher/hosts/name_ranges.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/transport/ssh/ssh_config.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "tests/fuzz/targets.hpp"

namespace hvdrun::fuzz {
namespace {

/// The error must not be able to steer a terminal. A line that it repeats keeps its tabs.
template <class Read>
void read_or_refuse(const Read& read) {
  try {
    read();
  } catch (const UsageError& error) {
    const std::string_view text = error.what();
    require(!text.empty(), "an error says nothing");
    require(std::ranges::none_of(text,
                                 [](unsigned char letter) { return letter < ' ' && letter != '\n' && letter != '\t'; }),
            "an error has a control character");
  }
}

/// A few bytes can stand for a million hosts, which is allowed but would take all of the fuzzer's time.
bool may_be_huge(std::string_view text) {
  double names = 1;
  for (const std::string_view piece : split(text, '-')) {
    names *= 1 + parse_number<double>(piece.substr(0, piece.find_first_not_of("0123456789"))).value_or(0);
  }
  return text.find('[') != std::string_view::npos && names > 1000;
}

void check_hosts(const HostList& list) {
  std::set<std::pair<std::string, std::optional<int>>> seen;
  for (const Host& host : list.hosts) {
    require(is_word_of(host.name, "_.-:%") && !host.name.starts_with('-'), "a name is not safe");
    require(host.user.empty() || (is_plain_word(host.user) && !host.user.starts_with('-')), "a user is not safe");
    require(host.slots > 0 && host.slots <= kMaxSlotsPerHost, "the slots are out of range");
    require(host.port.value_or(1) > 0 && host.port.value_or(1) <= 65535, "the port is out of range");
    require(seen.emplace(lower_case(host.name), host.port).second, "a host is listed twice");
  }
}

}  // namespace

void host_list(std::string_view bytes) {
  const std::string text = normalize_text(bytes);
  if (may_be_huge(text)) return;
  read_or_refuse([&] {
    HostListBuilder builder("the hostfile", {});
    builder.add_text(text, "hosts", true);
    check_hosts(std::move(builder).finish());
  });
}

void name_ranges(std::string_view bytes) {
  constexpr std::size_t kLimit = 100;
  read_or_refuse([&] {
    const std::vector<std::string> names = expand_name_ranges(bytes, kLimit);
    require(!names.empty() && names.size() <= kLimit, "the number of names is out of range");
  });
}

/// Lines: Slurm's nodes, its tasks, and LSF's list.
void allocation(std::string_view bytes) {
  std::vector<std::string_view> lines = split(bytes, '\n');
  lines.resize(3);
  if (may_be_huge(bytes)) return;
  const Environment slurm = {{"SLURM_JOB_NODELIST", std::string(lines[0])},
                             {"SLURM_TASKS_PER_NODE", std::string(lines[1])}};
  for (const Environment& variables : {slurm, Environment{{"LSB_MCPU_HOSTS", std::string(lines[2])}}}) {
    read_or_refuse([&] { check_hosts(read_allocation(variables, {}).value_or(HostList{})); });
  }
}

/// An argument on each line.
void command_line(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos) return;
  std::vector<std::string> arguments = {"--dry-run"};
  for (const std::string_view line : split(bytes, '\n')) arguments.emplace_back(line);
  require(split_shell_words(shell_line(arguments)) == arguments, "quoting for a shell changes the words");
  read_or_refuse([&] {
    CommandLine line = parse_command_line(arguments);
    require(std::equal(line.command.rbegin(), line.command.rend(), arguments.rbegin()), "the command has changed");
    if (!line.values.given("--config-file")) resolve_settings(std::move(line), {});
  });
}

void config_file(std::string_view bytes) {
  read_or_refuse([&] { parse_config(normalize_text(bytes), "config.yaml"); });
}

/// As what ssh prints, and as a file of its settings.
void ssh_config(std::string_view bytes) {
  const SshSettings printed = SshSettings::parse(bytes).value_or(SshSettings{});
  setting_beyond_libssh(printed);
  require(!explain_ssh_failure(bytes, printed).cause.empty(), "a failure has no cause");
  const std::vector<SshConfigLine> config = split_ssh_config(bytes);
  const auto from = host_signature(config, "ash");
  const auto to = host_signature(config, "elm");
  if (from && to) transfer_settings(printed, *from, *to);

  // It would read the machine's own files.
  if (lower_case(bytes).find("clude") != std::string::npos) return;
  const UniqueFd file(::memfd_create("ssh_config", MFD_CLOEXEC));
  require(write_all(file.get(), bytes) == 0, "the input cannot be stored");
  try {
    const std::string path = fmt::format("/proc/self/fd/{}", file.get());
    require(settings_without_client({path}, {"ann", "/home/ann"}, "ash", {}).port() > 0, "a host has no port");
  } catch (const LoginError& refusal) {
    require(!refusal.failure().is_transient, "a bad line is tried again");
  }
}

}  // namespace hvdrun::fuzz
