#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/handles.hpp"

namespace gpu_double {

/// Connections between all ranks of a communicator, through Unix sockets in a folder that they share.
/// As over NVLink, a peer that has gone is waited for until the abort.
class Mesh {
 public:
  struct Aborted {};

  Mesh(const std::string& path, int rank, int size, const std::atomic<bool>& is_aborted);

  /// Sends one message to each rank in `outgoing`, and returns one from each of the `senders`. This rank may be both.
  std::map<int, std::string> exchange(std::map<int, std::string> outgoing, const std::set<int>& senders);

 private:
  void pause() const;

  int rank_;
  const std::atomic<bool>& is_aborted_;
  std::vector<hvd::common::UniqueFd> peers_;
  std::vector<std::string> unread_;
};

}  // namespace gpu_double
