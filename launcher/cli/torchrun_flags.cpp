#include "launcher/cli/torchrun_flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/environment.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/host.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kRunItOnce =
    "Start hvdrun only once, and name the hosts with -H host1,host2 or --hostfile. In a scheduler's job it finds them "
    "itself";

struct Replacement {
  std::string_view flags;
  std::string_view advice;
};

constexpr std::array<Replacement, 13> kReplacements = {{
    {"--log-dir --logs-specs", "write --output-filename DIR"},
    {"-r --redirects", "write --output-filename DIR for files, and --output-ranks to show fewer ranks"},
    {"-t --tee", "leave it out, since lines have their rank as a prefix; --output-filename DIR also writes files"},
    {"--local-ranks-filter", "write --output-ranks, with global ranks"},
    {"--duplicate-stdout-filters --duplicate-stderr-filters", "write --output-filename DIR, and search those files"},
    {"--rdzv-conf", "leave it out; the timeouts are --start-timeout, --elastic-timeout and --host-timeout"},
    {"--monitor-interval", "leave it out, since hvdrun sees a rank's exit at once"},
    {"--start-method --run-path", "leave it out, since each rank is a new process that runs the script"},
    {"--local-addr", "write address=IP in the host's entry, or use --network-interface"},
    {"--numa-binding", "write --bind-to numa, socket or core"},
    {"--signals-to-handle", "leave it out, since hvdrun passes on SIGTERM, SIGINT, SIGUSR1 and SIGUSR2"},
    {"--virtual-local-rank", "leave it out, and have the script use the GPU in LOCAL_RANK"},
    {"--event-log-handler", "write --events FILE"},
}};

void read_processes_per_node(const std::string& text, Settings& settings) {
  settings.has_processes_per_node = true;
  for (const SlotCount count : {SlotCount::gpu, SlotCount::cpu, SlotCount::automatic}) {
    if (text == name_of(count)) settings.slot_count = count;
  }
  if (settings.slot_count != SlotCount::listed) return;
  settings.slots_per_host = parse_number<int>(trim(text)).value_or(0);
  if (settings.slots_per_host >= 1 && settings.slots_per_host <= kMaxSlotsPerHost) return;
  throw UsageError(fmt::format("--nproc-per-node needs gpu, cpu, auto or a whole number from 1 to {}, not {}",
                               kMaxSlotsPerHost, quote(text)));
}

void require_hosts(int count, const std::string& flag, Settings& settings) {
  if (settings.host_count && settings.host_count->count != count) {
    throw UsageError(
        fmt::format("{} is for one host, but there is also {}. {}", flag, settings.host_count->flag, kRunItOnce));
  }
  if (!settings.discovery_script.empty()) {
    throw UsageError(fmt::format("{} fixes the hosts, but discovery changes them. Write --min-np and --max-np", flag));
  }
  settings.host_count = {count, flag};
}

void read_node_count(const std::string& text, Settings& settings) {
  const std::size_t colon = text.find(':');
  const auto fewest = parse_number<int>(text.substr(0, colon));
  const auto most = colon == std::string::npos ? fewest : parse_number<int>(text.substr(colon + 1));
  if (!fewest || !most || *fewest < 1)
    throw UsageError(fmt::format("--nnodes needs a number of hosts, not {}", quote(text)));
  if (fewest != most) {
    throw UsageError(
        fmt::format("--nnodes {} asks for an elastic job. Write --min-np and --max-np, which count ranks, with -H, "
                    "--hostfile or --host-discovery-script",
                    text));
  }
  require_hosts(*fewest, "--nnodes " + text, settings);
}

void read_endpoint(const std::string& endpoint, Settings& settings) {
  const std::size_t colon = endpoint.ends_with(']') ? std::string::npos : endpoint.rfind(':');
  const std::string host = lower_case(endpoint.substr(0, colon));
  if (host != "localhost" && host != "127.0.0.1" && host != "[::1]" && host != lower_case(host_name())) {
    throw UsageError(fmt::format("--rdzv-endpoint {} is not needed. {}", printable(endpoint), kRunItOnce));
  }
  require_hosts(1, "--rdzv-endpoint " + printable(endpoint), settings);
  if (colon == std::string::npos) return;
  settings.assigned.try_emplace("MASTER_PORT", checked_value(option_named("--master-port"), endpoint.substr(colon + 1),
                                                             "the port of --rdzv-endpoint"));
}

}  // namespace

void read_torchrun_flags(const OptionValues& values, Settings& settings) {
  if (values.given("--nproc-per-node")) read_processes_per_node(values.text("--nproc-per-node"), settings);
  if (values.integer("--node-rank") > 0) {
    throw UsageError(fmt::format("--node-rank {} is not needed. {}", values.text("--node-rank"), kRunItOnce));
  }
  const std::string backend = values.text("--rdzv-backend");
  if (!backend.empty() && backend != "c10d" && backend != "static") {
    throw UsageError(fmt::format("--rdzv-backend {} is not needed. {}", printable(backend), kRunItOnce));
  }
  if (values.given("--nnodes")) read_node_count(values.text("--nnodes"), settings);
  if (values.on("--standalone")) require_hosts(1, "--standalone", settings);
  if (values.given("--rdzv-endpoint")) read_endpoint(values.text("--rdzv-endpoint"), settings);
  settings.may_add_python = !values.on("--no-python");
  settings.python_hook = !values.on("--no-python-hook");
  if (values.on("--module") && !settings.command.empty()) settings.command.insert(settings.command.begin(), "-m");
}

void refuse_torchrun_flag(std::string_view flag) {
  for (const auto& [flags, advice] : kReplacements) {
    if (std::ranges::count(split_words(flags), flag) == 0) continue;
    throw UsageError(fmt::format("unknown flag {}. It is torchrun's: {}.", flag, advice));
  }
}

}  // namespace hvdrun
