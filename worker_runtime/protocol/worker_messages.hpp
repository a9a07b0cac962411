// What libhvd and its host's agent say to each other, over the Unix socket that HVD_AGENT_SOCKET names.
// A connection is one session. The order of members and alternatives is the format: raise the version with any change,
// and keep Hello and Refusal first and as they are.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace hvd::protocol {

inline constexpr int kWorkerProtocolVersion = 2;
inline constexpr const char* kAgentSocketVariable = "HVD_AGENT_SOCKET";

struct Hello {
  int version = 0;
  int rank = 0;
};

struct Refusal {
  std::string reason;
};

/// An empty progress page comes with it, as a descriptor.
struct Welcome {
  int session = 0;  ///< How many this rank has had before.
  std::vector<int> ranks_per_host;
  std::string address;  ///< This host's, for the other ranks.
  std::string interface;
  std::string shared_memory_folder;
  bool oversubscribed = false;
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
struct Meeting {
  std::string name;
};

/// The session has ended in good order.
struct Goodbye {};

/// A rank takes no further part in this session.
struct PeerGone {
  int rank = 0;
};

using FromWorker = std::variant<Hello, StoreEntry, StoreQuery, Meeting, Goodbye>;
using ToWorker = std::variant<Refusal, Welcome, StoreEntry, Meeting, PeerGone>;

/// These four throw ProtocolError.
std::string frame_from_worker(const FromWorker& message);
std::string frame_to_worker(const ToWorker& message);
FromWorker decode_from_worker(std::string_view payload);
ToWorker decode_to_worker(std::string_view payload);

}  // namespace hvd::protocol
