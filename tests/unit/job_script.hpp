#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <string>
#include <vector>

#include "common/overloaded.hpp"
#include "launcher/supervisor/events.hpp"
#include "launcher/supervisor/job.hpp"

namespace hvdrun {

/// Drives a Job on a clock of its own, and spells its actions so that a test reads as a transcript.
class JobScript {
 public:
  explicit JobScript(const std::string& hosts)
      : plan{.placement = Placement(parse_host_list(hosts, "-H", {}), std::nullopt),
             .setup = {.command = {"train"}, .grace_seconds = 10},
             .trial_command = [](const Host& host, const std::string& remote) { return host.name + " " + remote; }} {}

  /// Leaves out what is only said with --verbose, and keeps the rest of what is said in `said`.
  std::string tell(const Event& event) {
    if (!job_) job_.emplace(plan);
    std::vector<std::string> words;
    last = job_->handle(event, now);
    for (const Action& action : last) {
      std::string word = spell(action);
      if (!word.empty()) words.push_back(std::move(word));
    }
    return fmt::format("{}", fmt::join(words, ", "));
  }
  std::string hear(int host, wire::ToDriver message) {
    // In the first generation, workers are numbered as their ranks.
    if (auto* ended = std::get_if<wire::RankEnded>(&message)) ended->worker = ended->rank;
    return tell(event::Received{host, std::move(message)});
  }
  std::string close(int host, LinkFailure failure = {"gone"}) { return tell(event::Closed{host, std::move(failure)}); }

  Seconds deadline() const { return job_.value().next_deadline(); }
  std::string wait() {
    now = std::max(now, deadline());
    return tell(event::Tick{});
  }

  /// As hosts that are one machine answer, so that nothing is probed.
  std::string answer(int host, wire::HostReport report = {}) {
    if (report.addresses.empty()) report.addresses = {{"lo", "127.0.0.1", 8}};
    tell(event::Greeted{host});
    return hear(host, std::move(report));
  }
  void launch() {
    tell(event::Tick{});
    for (const int host : plan.placement.all_hosts()) answer(host);
  }
  std::string leave(int host) {
    hear(host, wire::ShutdownDone{});
    return close(host);
  }

  /// Every rank that an event blames.
  std::set<int> culprits() const {
    std::set<int> ranks;
    for (const action::LogEvent& record : records) {
      for (const auto& [name, value] : record.fields) {
        if (std::string_view(name) != "culprits") continue;
        ranks.insert(std::get<std::vector<int>>(value).begin(), std::get<std::vector<int>>(value).end());
      }
    }
    return ranks;
  }

  JobPlan plan;
  Seconds now{};
  Actions last;
  std::string logged;
  std::optional<JobOutcome> outcome;
  std::vector<action::LogEvent> records;

 private:
  static std::string spell(const wire::ToAgent& message) {
    return std::visit(Overloaded{[](const wire::Probe&) -> std::string { return "probe"; },
                                 [](const wire::Launch&) -> std::string { return "launch"; },
                                 [](const wire::FenceDone& done) { return "fence " + wire::joined(done.data); },
                                 [](const wire::FetchRequest&) -> std::string { return "fetch"; },
                                 [](const wire::FetchReply&) -> std::string { return "fetched"; },
                                 [](const wire::End& end) -> std::string {
                                   return end.how == wire::Ending::finished ? "clear"
                                          : end.how == wire::Ending::kill   ? "kill"
                                                                            : "stop";
                                 },
                                 [](const auto&) -> std::string { return ""; }},
                      message);
  }

  std::string spell(const Action& action) {
    return std::visit(Overloaded{[](const action::Connect& connect) { return fmt::format("connect {}", connect.host); },
                                 [](const action::Disconnect& drop) { return fmt::format("disconnect {}", drop.host); },
                                 [](const action::Send& send) {
                                   const std::string word = spell(send.message);
                                   return word.empty() ? word : fmt::format("{} {}", word, fmt::join(send.hosts, "+"));
                                 },
                                 [this](const action::Log& log) -> std::string {
                                   if (log.severity != action::Severity::detail) logged += log.text + "\n";
                                   return "";
                                 },
                                 [this](const action::LogEvent& record) -> std::string {
                                   records.push_back(record);
                                   return "";
                                 },
                                 [](const action::RememberNetwork&) -> std::string { return "remember"; },
                                 [this](const action::Finish& finish) {
                                   outcome = finish.outcome;
                                   return fmt::format("exit {}", finish.outcome.status);
                                 },
                                 [](const auto&) -> std::string { return ""; }},
                      action);
  }

  std::optional<Job> job_;
};

}  // namespace hvdrun
