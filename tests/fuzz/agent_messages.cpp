// Well-formed messages with any content, in any order, into the driver's state machine and its reports.
//
// The first byte chooses the kind of job. Each step is a byte that chooses what happens and on which host, and then
// perhaps a message. Those have no frame, so that a changed length does not spoil the rest.
#include <csignal>

#include "common/overloaded.hpp"
#include "launcher/driver/commands/watch_table.hpp"
#include "launcher/driver/reports/check_report.hpp"
#include "launcher/driver/reports/status_document.hpp"
#include "launcher/supervisor/job.hpp"
#include "launcher/tracing/chrome_trace.hpp"
#include "launcher/tracing/profile.hpp"
#include "tests/fuzz/targets.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun::fuzz {
namespace {

constexpr int kHosts = 3;

enum JobKind : unsigned { kElastic = 1, kRestarts = 2, kOnlyChecks = 4, kHostsAnswer = 8 };

JobPlan plan_of(unsigned kind) {
  const HostList list = parse_host_list("a:2,b:2,c", "-H", {});
  JobPlan plan{.placement = Placement(list, std::nullopt),
               .listed = list.hosts,
               .setup = {.command = {"train"}, .grace_seconds = 10},
               .limits = {Seconds(2), Seconds(8), Seconds(7), Seconds(6), Seconds(4), true, true, kNever, Seconds(30)},
               .check_only = (kind & kOnlyChecks) != 0,
               .trial_command = [](const Host& host, const std::string&) { return host.name; }};
  plan.setup.measures = plan.check_only && (kind & kRestarts) != 0;
  if (plan.check_only) return plan;
  plan.recovery = {.is_elastic = (kind & kElastic) != 0,
                   .initial_ranks = 5,
                   .min_ranks = (kind & kElastic) != 0 ? 1 : 5,
                   .max_ranks = 5,
                   .slot_wait_timeout = Seconds(10),
                   .min_cooldown = Seconds(1),
                   .max_cooldown = Seconds(2),
                   .max_restarts = (kind & kRestarts) != 0 ? 2 : 0};
  return plan;
}

/// Stands in for the driver: only a host that is linked can say anything.
class Bench {
 public:
  explicit Bench(unsigned kind) : plan_(plan_of(kind)), job_(plan_) {
    tell(event::Tick{});
    for (int host = 0; host < kHosts && (kind & kHostsAnswer) != 0; ++host) {
      hear(host, wire::HostReport{.addresses = {{"lo", "127.0.0.1", 8}}});
    }
  }

  void hear(int host, const wire::ToDriver& message) {
    if (links_[host] == Link::none) return;
    if (std::exchange(links_[host], Link::greeted) != Link::greeted) tell(event::Greeted{host});
    const auto* chunk = std::get_if<wire::TraceChunk>(&message);
    if (chunk == nullptr) return tell(event::Received{host, message});
    trace_.events_of("a", *chunk);
    profile_.add("a", *chunk);
  }
  void close(int host) {
    if (links_[host] != Link::none) tell(event::Closed{host, {"gone"}});
  }
  void wait() {
    now_ = std::clamp(job_.next_deadline(), now_, now_ + Seconds(10));
    tell(event::Tick{});
  }
  void tell(const Event& event) {
    for (const Action& action : job_.handle(event, now_)) perform(action);
  }

  /// Whatever the agents have said, a signal still ends the job.
  void finish() {
    tell(event::StopSignal{SIGTERM});
    for (int turn = 0; turn < 1000 && !has_ended_; ++turn) wait();
    require(has_ended_, "the job does not end");
    profile_.report(5);
  }

 private:
  enum class Link : std::uint8_t { none, connecting, greeted };

  void perform(const Action& action) {
    std::visit(Overloaded{[this](const action::Connect& connect) { links_.at(connect.host) = Link::connecting; },
                          [this](const action::Disconnect& drop) { links_.at(drop.host) = Link::none; },
                          [this](const action::Send& send) {
                            for (const int host : send.hosts) require(links_.at(host) == Link::greeted, "no link");
                          },
                          [this](const action::ShowStatus& status) {
                            const JobStatus shown = JobStatus::parse(status_document({"", {}, now_}, status, figures_));
                            status_table(shown);
                            watch_table(shown, 0, 0);
                          },
                          [this](const action::LogEvent& record) { figures_.add(record, now_.count()); },
                          [this](const action::ShowChecks& checks) {
                            for (const bool json : {false, true}) check_report(checks.report, plan_.placement, json);
                          },
                          [this](const action::Finish&) { has_ended_ = true; }, [](const auto&) {}},
               action);
  }

  JobPlan plan_;
  Job job_;
  Seconds now_{};
  std::array<Link, kHosts> links_{};
  ChromeTrace trace_{1'000'000'000};
  Profile profile_{{}};
  LiveFigures figures_;
  bool has_ended_ = false;
};

}  // namespace

void agent_messages(std::string_view bytes) {
  protocol::Decoder input(bytes);
  std::uint8_t choice = 0;
  if (!input.at_end()) input.get(choice);
  Bench bench(choice);
  while (!input.at_end()) {
    input.get(choice);
    const int host = choice % kHosts;
    const int step = choice / kHosts % 8;
    if (step == 5) bench.close(host);
    if (step == 6) bench.wait();
    if (step == 7) bench.tell(host == 0 ? Event(event::StacksAsked{}) : Event(event::StatusAsked{}));
    if (step >= 5) continue;
    wire::ToDriver message;
    try {
      input.get(message);
    } catch (const protocol::ProtocolError&) {
      break;
    }
    bench.hear(host, message);
  }
  bench.finish();
}

}  // namespace hvdrun::fuzz
