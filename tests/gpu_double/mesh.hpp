#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/handles.hpp"

namespace gpu_double {

/// Connections between all ranks of a communicator, through Unix sockets in a directory that they share.
/// As over NVLink, a peer that has died is waited for until the abort, and one that has given up lets the others end as
/// if all were well.
class Mesh {
 public:
  struct Aborted {};
  struct Deserted {};
  struct Refused {};  ///< During the set-up, a peer has marked its death with a file at `path`.died.

  Mesh(const std::string& path, int rank, int size, const std::atomic<bool>& is_aborted);

  /// Sends one message to each rank in `outgoing`, and returns one from each of the `senders`. This rank may be both.
  std::map<int, std::string> exchange(std::map<int, std::string> outgoing, const std::set<int>& senders);

  void give_up() const;

 private:
  void pause() const;

  std::string desertion_mark_;
  std::string death_mark_;
  int rank_;
  const std::atomic<bool>& is_aborted_;
  std::vector<hvd::common::UniqueFd> peers_;
  std::vector<std::string> unread_;
};

}  // namespace gpu_double
