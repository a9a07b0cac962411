#pragma once

#include "launcher/driver/checkpoints/checkpoint_write.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Decides when to write a checkpoint, and of which commit, and lets the ending agents exit once that is done.
///
/// The hosts must pin the same commit while their ranks go on. Each first pins its newest. If those differ, all are
/// asked for the one before the highest, which serves ranks that are stuck; then for one that is yet to come, further
/// ahead each time, which serves ranks that commit faster than a survey takes.
class CheckpointWriter : NonMovable {
 public:
  struct Listener {
    std::function<void(const action::LogEvent&)> record;
    std::function<void(const std::string&)> warn;
    std::function<void()> written;
  };

  CheckpointWriter(EventLoop& loop, CheckpointDisk& disk, CommitHolders& holders, Seconds interval, Listener listener);

  /// Writes the newest commit, if the disk lacks it, as soon as the present write is over.
  void request();
  /// From now on, no agent exits while another's ranks can still commit.
  void begin_ending();
  void on(int host, const wire::PartsSaved& saved);
  void host_lost(int host);

  bool is_busy() const { return is_busy_; }
  void when_idle(Callback callback);
  /// Once the job has ended: why commits are not on the disk; empty if all are.
  std::string problem() const;
  /// The ranks have agreed on a state.
  void note_state() { has_had_state_ = true; }

 private:
  void repeat();
  void survey(std::optional<protocol::Stamp> wanted);
  void consider(const CommitOffers& offers);
  void write(protocol::CommitChoice choice);
  void conclude(const std::string& problem);

  CheckpointDisk& disk_;
  CommitHolders& holders_;
  Seconds interval_;
  Listener listener_;
  Timer timer_;
  bool is_ending_ = false;
  bool is_busy_ = false;
  bool is_requested_ = false;
  Callback on_idle_;
  std::string problem_;
  bool has_had_state_ = false;
  bool is_settled_ = false;  ///< The last attempt that found commits came after the end of their ranks.
  // Of the present attempt.
  int surveys_ = 0;
  bool has_seen_state_ = false;
  protocol::Stamp first_newest_;
  std::set<int> may_exit_;
  std::shared_ptr<CheckpointWrite> write_;
};

}  // namespace hvdrun
