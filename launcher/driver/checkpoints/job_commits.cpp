#include "launcher/driver/checkpoints/job_commits.hpp"

#include <fmt/core.h>

#include "common/overloaded.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr int kSecondsUntilNotice = 3;

}  // namespace

JobCommits::JobCommits(EventLoop& loop, AgentLinks& links, std::optional<OpenedCheckpoints> opened, Seconds interval,
                       Listener listener)
    : listener_(std::move(listener)),
      holders_(loop, links),
      disk_(opened ? std::optional<CheckpointDisk>(std::in_place, loop, std::move(*opened)) : std::nullopt),
      finder_(disk_ ? &*disk_ : nullptr, holders_,
              {[this](const Checkpoint& checkpoint) { report_resumption(checkpoint); },
               [this](const std::string& text) { listener_.log("warning: " + text); }}),
      ending_timer_(loop) {
  if (!disk_) return;
  writer_.emplace(loop, *disk_, holders_, interval,
                  CheckpointWriter::Listener{listener_.record,
                                             [this](const std::string& text) { listener_.log("warning: " + text); },
                                             [this] { listener_.dispatch(event::Checkpointed{}); }});
}

bool JobCommits::take(int host, wire::ToDriver& message) {
  was_asked_ |= std::holds_alternative<protocol::CommitQuery>(message);
  if (std::holds_alternative<wire::LaunchConfirmed>(message)) holders_.add(host);
  if (std::holds_alternative<wire::ShutdownDone>(message)) forget(host);
  const auto* fence = std::get_if<wire::FenceEnter>(&message);
  if (writer_ && fence != nullptr && fence->name.ends_with(protocol::kSyncedBarrier)) writer_->note_state();
  if (writer_ && std::holds_alternative<wire::HostLeaving>(message)) writer_->request();
  bool is_taken = true;
  const Overloaded handle{[&](const protocol::CommitQuery& query) { finder_.on(host, query); },
                          [&](const protocol::ChunkQuery& query) { finder_.on(host, query); },
                          [&](protocol::Chunk& chunk) { holders_.on(host, std::move(chunk)); },
                          [&](wire::CommitOffer& offer) { holders_.on(host, std::move(offer)); },
                          [&](const wire::PartsSaved& saved) {
                            if (writer_) writer_->on(host, saved);
                          },
                          [&](const wire::CommitsFinal&) {
                            if (writer_) writer_->request();
                          },
                          [&](const auto&) { is_taken = false; }};
  std::visit(handle, message);
  return is_taken;
}

void JobCommits::forget(int host) {
  if (!holders_.has(host)) return;
  holders_.forget(host);
  if (writer_) writer_->host_lost(host);
}

void JobCommits::report_resumption(const Checkpoint& checkpoint) const {
  const std::uint64_t commit = checkpoint.manifest.commit.stamp.commits - 1;
  listener_.log(fmt::format("resuming from commit {}, in {}", commit, printable(checkpoint.path, 4096)));
  listener_.record({"checkpoint_loaded", {{"commit", static_cast<std::int64_t>(commit)}, {"path", checkpoint.path}}});
}

void JobCommits::begin_ending() {
  if (!writer_) return;
  writer_->begin_ending();
  if (!ending_timer_.pending()) keep_job_waiting();
}

void JobCommits::keep_job_waiting() {
  ending_timer_.after(std::chrono::seconds(1), [this] {
    if (has_given_up_) return;
    keep_job_waiting();
    if (!writer_.value().is_busy()) return;
    if (++busy_seconds_ == kSecondsUntilNotice) listener_.log("writing the last checkpoint; Ctrl-C gives it up");
    listener_.dispatch(event::Checkpointing{});
  });
}

bool JobCommits::give_up() {
  if (!writer_ || !writer_->is_busy() || busy_seconds_ < kSecondsUntilNotice || has_given_up_) return false;
  has_given_up_ = true;
  for (const int host : holders_.hosts()) holders_.send(host, wire::ReleaseCommits{.may_exit = true});
  if (finished_) std::exchange(finished_, {})();
  return true;
}

void JobCommits::finish(bool has_succeeded, std::function<void(const std::string&)> done) {
  if (!writer_) return done("");
  if (has_succeeded && !was_asked_) {
    listener_.log(
        "warning: --checkpoint-dir had no effect, since the program has not come to hvdrun.resume, hvd.elastic.run or "
        "hvd::elastic::run");
  }
  finished_ = [this, own = std::move(done)] {
    ending_timer_.cancel();
    const std::string problem = has_given_up_ ? "it was given up" : writer_.value().problem();
    const std::optional<Checkpoint>& kept = disk_.value().newest;
    own(problem.empty()
            ? ""
            : fmt::format("the last checkpoint was not written: {}. The next job goes on from {}", problem,
                          kept ? fmt::format("commit {}", kept->manifest.commit.stamp.commits - 1) : "step 0"));
  };
  const Callback call_once = [this] {
    if (finished_) std::exchange(finished_, {})();
  };
  if (has_given_up_) return call_once();
  writer_->when_idle(call_once);
}

}  // namespace hvdrun
