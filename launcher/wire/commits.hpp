// The messages with which the driver finds commits in the agents' memory, and writes them to a checkpoint.
//
//   driver                  agent
//   CommitSurvey      ->                           to all hosts, until their offers make up a complete commit
//                     <-    CommitOffer
//   SaveParts         ->
//                     <-    PartsSaved
//   ChunkQuery ...    ->                           if the host does not see the directory
//                     <-    Chunk ...
//   ReleaseCommits    ->
//
// A worker's CommitQuery and ChunkQuery, and their answers, pass through its agent. Any change here raises
// kProtocolVersion, in messages.hpp.
#pragma once

#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/commits.hpp"

namespace hvdrun::wire {

struct CommitSurvey {
  std::uint32_t id = 0;
  bool pins = false;  ///< Running workers then offer one commit, which stays until the next such survey or its release.
  std::optional<protocol::Stamp> wanted;  ///< That one, or else each one's newest. The agent waits a moment for it.
};

struct CommitOffer {
  std::uint32_t id = 0;
  std::vector<protocol::HeldCommit> commits;
  protocol::Stamp newest;  ///< Whether it is offered or not.
  bool is_final = false;   ///< The agent has sent CommitsFinal.
};

/// Into this directory, whose name is random, if the host sees it. The other parts are released.
struct SaveParts {
  std::string directory;
  protocol::Stamp stamp;
  std::vector<protocol::Part> parts;
};

struct PartsSaved {
  std::string directory;
  bool sees_directory = false;
  std::vector<std::uint32_t> checksums;  ///< In the order of the parts, which are on the disk.
  std::string error;
  bool was_overwritten = false;  ///< The error is not the disk's.
};

struct ReleaseCommits {
  bool may_exit = false;
};

/// The agent is ending, and its workers are gone. It stays until it may exit.
struct CommitsFinal {};

/// The agent has got SIGTERM in an elastic job. It goes on for a while, so that its ranks can leave at a commit.
struct HostLeaving {};

/// Of the newest commit that the host's workers have.
struct CommitMark {
  protocol::Stamp stamp;
  double work_seconds = 0;
};

}  // namespace hvdrun::wire
