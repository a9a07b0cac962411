// Moves the parts of commits between the ranks, and fetches those that no rank has through the launcher.
#pragma once

#include "worker_runtime/api/session_state.hpp"

namespace hvd::detail {

/// The commit that the ranks go on from. All ranks make the same calls. A rank's own commits stay whole throughout.
class NewestCommit {
 public:
  NewestCommit(SessionState& session, protocol::CommitStore& store);

  /// Nothing if no rank has a commit, not even of its initial state.
  const std::optional<protocol::HeldCommit>& commit() const { return commit_; }
  /// For the same state in this generation. No store has it yet.
  protocol::Stamp next_stamp() const { return next_stamp_; }
  /// Nothing if the part comes through the launcher.
  std::optional<int> holder_of(int part) const;

  /// Returns the part, which is in the store or in what `room` has given. All ranks get one holder's copy.
  Bytes broadcast(int part, const std::function<Bytes(std::size_t)>& room);
  /// Likewise, but each rank names a part for itself, and uses its own copy if it has one.
  Bytes read(int part, const std::function<Bytes(std::size_t)>& room);

 private:
  std::size_t size_of(int part) const;
  void ask_launcher(bool is_newest);

  SessionState& session_;
  protocol::CommitStore& store_;
  std::vector<std::vector<protocol::HeldCommit>> by_rank_;
  std::optional<protocol::HeldCommit> commit_;
  protocol::Stamp next_stamp_;
};

/// Sends the rank's own part of the draft to a rank on the next host, and adds to the draft what the host before sends.
void copy_to_next_host(SessionState& session, protocol::CommitStore& store);

}  // namespace hvd::detail
