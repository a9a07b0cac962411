#include "launcher/driver/checkpoints/checkpoint_writer.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace hvdrun {
namespace {

constexpr int kMaxSurveys = 10;
/// Where no rank can commit any more, only a silent host can change the answer.
constexpr int kMaxFinalSurveys = 3;

}  // namespace

CheckpointWriter::CheckpointWriter(EventLoop& loop, CheckpointDisk& disk, CommitHolders& holders, Seconds interval,
                                   Listener listener)
    : disk_(disk), holders_(holders), interval_(interval), listener_(std::move(listener)), timer_(loop) {
  repeat();
}

std::string CheckpointWriter::problem() const {
  return !problem_.empty() || is_settled_ || !has_had_state_ ? problem_ : "no host that held the commits has answered";
}

void CheckpointWriter::repeat() {
  timer_.after(to_clock_duration(interval_.count()), [this] {
    repeat();
    request();
  });
}

void CheckpointWriter::request() {
  is_requested_ = is_busy_;
  if (is_busy_) return;
  is_busy_ = true;
  surveys_ = 0;
  survey(std::nullopt);
}

void CheckpointWriter::begin_ending() {
  if (is_ending_) return;
  is_ending_ = true;
  timer_.cancel();
  // The ranks can take their whole grace period, and a scheduler may not wait that long.
  request();
}

void CheckpointWriter::on(int host, const wire::PartsSaved& saved) {
  if (write_) write_->on(host, saved);
}

void CheckpointWriter::host_lost(int host) {
  may_exit_.erase(host);
  if (write_) write_->host_lost(host);
  if (is_ending_ && !holders_.hosts().empty()) request();
}

void CheckpointWriter::when_idle(Callback callback) {
  if (!is_busy_) return callback();
  on_idle_ = std::move(callback);
}

void CheckpointWriter::survey(std::optional<protocol::Stamp> wanted) {
  ++surveys_;
  holders_.survey({.pins = true, .wanted = wanted}, surveys_ > 1,
                  [this](const CommitOffers& offers) { consider(offers); });
}

void CheckpointWriter::consider(const CommitOffers& offers) {
  may_exit_.clear();
  for (const auto& [host, offer] : offers.by_host) {
    if (offer.is_final) may_exit_.insert(host);
  }
  const bool are_all_final = may_exit_.size() == offers.by_host.size();
  if (is_ending_ && !are_all_final) may_exit_.clear();

  // The first commit is only how the program has set itself up.
  const std::uint64_t saved = disk_.newest ? disk_.newest->manifest.commit.stamp.commits : 1;
  const protocol::Stamp newest = offers.newest();
  if (surveys_ == 1) first_newest_ = newest;
  has_seen_state_ = newest.is_agreed();
  if (newest.commits <= saved) return conclude("");
  if (const auto choice = offers.choose(); choice && choice->commit.is_complete()) {
    const std::uint64_t number = choice->commit.stamp.commits;
    if (number + 1 >= std::min(first_newest_.commits, newest.commits))
      return number > saved ? write(*choice) : conclude("");
  }
  if (surveys_ >= (!are_all_final ? kMaxSurveys : offers.lacks_some ? kMaxFinalSurveys : 1))
    return conclude(fmt::format("no host has some parts of commit {}", newest.commits - 1));
  const std::uint64_t wanted = surveys_ % 4 == 1 ? newest.commits - 1 : newest.commits + (1U << (2 * (surveys_ - 2)));
  survey(protocol::Stamp{newest.synced_in, wanted});
}

void CheckpointWriter::write(protocol::CommitChoice choice) {
  std::uint64_t bytes = 0;
  for (const protocol::Part& part : choice.commit.parts) bytes += part.bytes;
  const auto done = [this, bytes, began = Timer::Clock::now()](const CheckpointWrite::Result& result) {
    write_.reset();
    if (!result.is_disks_fault && surveys_ < kMaxSurveys) return survey(std::nullopt);
    if (result.error.empty()) {
      const Checkpoint& checkpoint = disk_.newest.value();
      listener_.record({"checkpoint",
                        {{"commit", static_cast<std::int64_t>(checkpoint.manifest.commit.stamp.commits - 1)},
                         {"path", checkpoint.path},
                         {"bytes", static_cast<std::int64_t>(bytes)},
                         {"seconds", Seconds(Timer::Clock::now() - began).count()},
                         {"direct_hosts", result.direct_hosts}}});
      listener_.written();
    }
    conclude(result.error);
  };
  write_ = std::make_shared<CheckpointWrite>(disk_, holders_, std::move(choice), done);
  write_->start();
}

void CheckpointWriter::conclude(const std::string& problem) {
  if (!problem.empty()) listener_.record({"checkpoint_failed", {{"message", problem}}});
  // Only the first of several in a row. The job's summary has the last.
  if (!problem.empty() && problem_.empty() && !is_ending_)
    listener_.warn(
        fmt::format("no checkpoint was written: {}. The earlier ones stay, and hvdrun keeps trying", problem));
  if (!problem.empty() || has_seen_state_) problem_ = problem;
  if (has_seen_state_) is_settled_ = !may_exit_.empty();
  for (const int host : holders_.hosts()) {
    holders_.send(host, wire::ReleaseCommits{may_exit_.contains(host)});
    if (may_exit_.contains(host)) holders_.forget(host);
  }
  is_busy_ = false;
  if (is_requested_) return request();
  if (on_idle_) std::exchange(on_idle_, {})();
}

}  // namespace hvdrun
