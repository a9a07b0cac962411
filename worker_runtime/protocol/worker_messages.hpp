// What libhvd and its host's agent say to each other, over the Unix socket that HVD_AGENT_SOCKET names.
// A connection is one session within one generation of the job. The order of members and alternatives is the format:
// raise the version with any change, and keep Hello and Refusal first and as they are.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "worker_runtime/protocol/commits.hpp"

namespace hvd::protocol {

inline constexpr int kWorkerProtocolVersion = 7;
inline constexpr const char* kAgentSocketVariable = "HVD_AGENT_SOCKET";
/// A process keeps its worker number when its rank changes.
inline constexpr const char* kWorkerVariable = "HVD_WORKER";
inline constexpr const char* kGpuVariable = "HVD_GPU";

/// The barriers of elastic::run. They pass through the driver, which so learns, before any rank goes on, that all hold
/// the state, and that all have finished.
inline constexpr std::string_view kSyncedBarrier = "synced";
inline constexpr std::string_view kFinishedBarrier = "finished";

struct Hello {
  int version = 0;
  int worker = 0;
};

/// In place of Hello, from a worker in elastic::run that has left its generation. Answered once there is another.
struct Rejoin {
  int worker = 0;
  bool planned = false;  ///< It stopped at a commit, as it was asked to.
};

struct Refusal {
  std::string reason;
};

/// Descriptors come with it: the progress page, the files of the worker's CommitStore, and perhaps a trace page.
struct Welcome {
  int generation = 0;
  int rank = 0;
  int session = 0;  ///< How many this rank has had before, in this generation.
  std::vector<int> ranks_per_host;
  std::string address;    ///< This host's, for the other ranks.
  std::string interface;  ///< The one that the agent put into this worker's environment.
  std::string shared_memory_directory;
  bool oversubscribed = false;
  bool can_recover = false;      ///< A failure may be followed by another generation.
  bool had_elastic_run = false;  ///< An earlier session of this worker has been in elastic::run.
  bool has_checkpoints = false;  ///< --checkpoint-dir.
};

/// Into the job's store, and back from it.
struct StoreEntry {
  std::string key;
  std::string value;
};

/// Answered once the key has a value.
struct StoreQuery {
  std::string key;
};

/// Echoed once every rank of the job has sent it.
struct Barrier {
  std::string name;
};

/// The session has ended in good order.
struct Goodbye {};

/// A rank takes no further part in this session.
struct PeerGone {
  int rank = 0;
};

/// The worker has entered elastic::run, and says which changes it can go through without being started anew.
struct EnteredElasticRun {
  bool can_shrink = false;
  bool can_grow = false;
  bool holds_state_itself = false;  ///< As Horovod's do: its commits die with it, and cannot be seen.
};

/// The workers are to stop at their next commit, and rejoin.
struct HostsUpdated {};

/// Whatever the worker waits for will not come.
struct GenerationOver {
  std::string reason;
};

/// Before Hello: the session needs a trace page for a timeline, whatever hvdrun's flags are.
struct WantsTimeline {};

/// Echoed once the worker's spans so far have been written.
struct FlushTimeline {};

using FromWorker = std::variant<Hello, StoreEntry, StoreQuery, Barrier, Goodbye, Rejoin, EnteredElasticRun,
                                WantsTimeline, FlushTimeline, CommitQuery, ChunkQuery>;
using ToWorker = std::variant<Refusal, Welcome, StoreEntry, Barrier, PeerGone, HostsUpdated, GenerationOver,
                              FlushTimeline, CommitAnswer, Chunk>;

/// These four throw ProtocolError.
std::string frame_from_worker(const FromWorker& message);
std::string frame_to_worker(const ToWorker& message);
FromWorker decode_from_worker(std::string_view payload);
ToWorker decode_to_worker(std::string_view payload);

}  // namespace hvd::protocol
