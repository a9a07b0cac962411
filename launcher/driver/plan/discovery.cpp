#include "launcher/driver/plan/discovery.hpp"

#include <fmt/core.h>

#include <csignal>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/plan/job_plan.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::seconds kDiscoveryInterval{1};
constexpr std::chrono::seconds kSlowDiscovery{5};
constexpr std::size_t kDiscoveryErrorBytes = 4096;

HostListRules discovery_rules(const Settings& settings) {
  return {.default_slots = settings.slots_per_host,
          .default_port = settings.login.port,
          .repeats_add_up = false,
          .may_be_empty = true,
          .slot_count = settings.slot_count};
}

HostList parse_discovery(const std::string& output, const HostListRules& rules) {
  HostListBuilder builder("the discovery script", rules);
  builder.add_text(normalize_text(output), "the discovery script's output", true);
  return std::move(builder).finish();
}

}  // namespace

/// One run of the script. The rest of its process group is killed when it ends.
class DiscoveryRun : NonMovable {
 public:
  /// Called once, with the output or else a problem. It must not destroy the run.
  using Done = std::function<void(std::optional<std::string> output, const std::string& problem)>;

  /// Without `shows_errors`, the last line of its stderr is part of a problem. Throws std::system_error.
  DiscoveryRun(EventLoop& loop, ChildReaper& reaper, const Settings& settings, const Environment& environment,
               bool shows_errors, Done done, Pipe output = {}, Pipe errors = {})
      : done_(std::move(done)),
        script_(reaper,
                {.command = {"/bin/sh", "-c", settings.discovery_script},
                 .environment = environment,
                 .output = output.write.get(),
                 .errors = shows_errors ? STDERR_FILENO : errors.write.get(),
                 .parent_death_signal = SIGTERM},
                [this](ExitStatus status) { on_exit(status); }),
        output_reader_(
            loop, std::move(output.read), [this](std::string_view bytes) { collect(bytes); }, [] {}),
        error_reader_(
            loop, std::move(errors.read),
            [this](std::string_view bytes) { append_keeping_last(errors_, bytes, kDiscoveryErrorBytes); }, [] {}),
        timeout_(loop) {
    timeout_.after(to_clock_duration(settings.start_timeout), [this, seconds = settings.start_timeout] {
      fail(fmt::format("did not finish within {} s (--start-timeout)", seconds));
    });
  }

  ~DiscoveryRun() {
    if (script_.running()) ::kill(-script_.pid(), SIGKILL);
  }

 private:
  void collect(std::string_view bytes) {
    output_ += bytes;
    if (output_.size() <= kMaxHostFileBytes) return;
    output_reader_.pause();
    fail(fmt::format("printed over {} MiB", kMaxHostFileBytes >> 20));
  }

  void on_exit(ExitStatus status) {
    ::kill(-group_, SIGKILL);
    output_reader_.drain();
    error_reader_.drain();
    if (status.code == 0 && status.signal == 0) return finish(std::move(output_), "");
    const auto lines = split(trim(errors_), '\n');
    fail(status.describe() + (lines.empty() ? "" : ": " + printable(lines.back())));
  }

  void fail(const std::string& problem) { finish(std::nullopt, problem); }

  void finish(std::optional<std::string> output, const std::string& problem) {
    const Done done = std::exchange(done_, {});
    if (done) done(std::move(output), problem);
  }

  Done done_;
  ChildProcess script_;
  pid_t group_ = script_.pid();
  std::string output_;
  std::string errors_;
  FdReader output_reader_;
  FdReader error_reader_;
  Timer timeout_;
};

HostList discover_hosts(const Settings& settings, const Environment& inherited) {
  EventLoop loop;
  ChildReaper reaper(loop);
  std::string printed;
  const SignalWatch signals(loop, stop_signals(), [](int number) { throw StoppedBySignal{number}; });
  const DiscoveryRun run(loop, reaper, settings, inherited, true, [&](auto output, const std::string& problem) {
    if (!output)
      throw UsageError(fmt::format("--host-discovery-script {} {}", quote(settings.discovery_script), problem));
    printed = std::move(*output);
    loop.stop();
  });
  loop.run();
  return parse_discovery(printed, discovery_rules(settings));
}

Discovery::Discovery(EventLoop& loop, ChildReaper& reaper, const Settings& settings, std::vector<Host> known,
                     Listener listener)
    : loop_(loop),
      reaper_(reaper),
      settings_(settings),
      known_(std::move(known)),
      listener_(std::move(listener)),
      mailbox_(loop),
      timer_(loop) {
  schedule_run();
}

Discovery::~Discovery() = default;

void Discovery::run() {
  timer_.after(kSlowDiscovery,
               [this] { report_problem(fmt::format("has not finished after {} s", kSlowDiscovery.count())); });
  const auto done = [this](std::optional<std::string> output, const std::string& problem) {
    timer_.cancel();
    mailbox_.post([this] { run_.reset(); });
    if (output) return on_output(std::move(*output));
    report_problem(problem);
    schedule_run();
  };
  try {
    run_ = std::make_unique<DiscoveryRun>(loop_, reaper_, settings_, read_environment(), false, done);
  } catch (const std::system_error& error) {
    done(std::nullopt, std::string("cannot be run: ") + error.what());
  }
}

void Discovery::on_output(std::string output) {
  if (output == last_output_) {
    last_problem_.clear();
    return schedule_run();
  }
  mailbox_.offload([this, output = std::move(output), rules = discovery_rules(settings_)]() -> Callback {
    try {
      std::vector<Host> hosts = parse_discovery(output, rules).hosts;
      make_directories_absolute(hosts);
      return [this, output, hosts] {
        last_output_ = output;
        last_problem_.clear();
        schedule_run();
        if (known_ != hosts) {
          known_ = hosts;
          listener_.listed(hosts);
        }
      };
    } catch (const UsageError& error) {
      return [this, problem = std::string(split(error.what(), '\n').front())] {
        report_problem("printed no host list: " + problem);
        schedule_run();
      };
    }
  });
}

void Discovery::report_problem(const std::string& problem) {
  if (last_problem_ != problem) {
    last_problem_ = problem;
    listener_.failed("the discovery script " + problem);
  }
}

void Discovery::schedule_run() {
  timer_.after(kDiscoveryInterval, [this] { run(); });
}

}  // namespace hvdrun
