// The messages between the driver and an agent, after the agent's greeting, one message to a frame.
//
//   driver                         agent
//   JobSetup, HostSetup      ->
//                            <-    HostReport
//   Probe                    ->                                    with several machines
//                            <-    ProbeResult ...
//   JobMap, Launch           ->
//                            <-    Entered, RankStarted, Output, FenceEnter, RankEnded ...
//   Retire, GenerationOver   ->                                    after a failure or a change of hosts
//                            <-    Retired
//   JobMap, Launch           ->
//                            <-    Entered, RankStarted ...        what came before Entered was of the old generation
//   End                      ->
//                            <-    ShutdownDone
//
// From JobSetup on, each side also sends keepalives; see supervision.hpp.
// The order of members and of the variants' alternatives is the format: raise kProtocolVersion with any change.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/interface_address.hpp"
#include "launcher/base/process_limits.hpp"
#include "launcher/base/slot_count.hpp"
#include "launcher/wire/deflated.hpp"
#include "launcher/wire/measurements.hpp"
#include "launcher/wire/samples.hpp"
#include "launcher/wire/supervision.hpp"
#include "launcher/wire/sync.hpp"
#include "launcher/wire/tracing.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvdrun::wire {

inline constexpr int kProtocolVersion = 10;

enum class Stream : std::uint8_t { out, err, last = err };
/// `automatic` is MPI if every host has it, and otherwise Gloo.
enum class Controller : std::uint8_t { automatic, mpi, gloo, last = gloo };
enum class Binding : std::uint8_t { none, core, numa, socket, last = socket };

/// The same for every host.
struct JobSetup {
  std::string job_id;
  std::vector<std::string> command;   ///< Empty when the hosts are only checked.
  Environment forwarded;              ///< Inherited by the driver.
  Environment assigned;               ///< Set by the user's flags; beats all but the rank variables.
  std::vector<std::string> excluded;  ///< Names that a local agent inherits but must not pass on.
  std::string driver_user;
  ProcessLimits process_limits;                   ///< The driver's, for the workers.
  Controller controller = Controller::automatic;  ///< For libhvd and Horovod.
  bool serves_mpi = true;                         ///< To generations in which every rank is a new process.
  Binding binding = Binding::none;
  bool tcp_only = false;
  double grace_seconds = 0;
  std::uint32_t output_window = 0;  ///< Bytes of each stream that may be on their way to the user.
  bool stdout_is_terminal = false;  ///< The driver's.
  bool stderr_is_terminal = false;
  std::uint16_t terminal_rows = 0;
  std::uint16_t terminal_columns = 0;
  double keepalive_seconds = 0;
  double driver_timeout = 0;
  StepTimeoutScope step_timeouts;
  bool python_hook = true;
  bool standby = false;
  bool syncs = false;
  bool can_recover = false;  ///< There may be more than one generation.
  bool is_elastic = false;
  int max_restarts = 0;
  bool has_checkpoints = false;
  std::string probe_secret;  ///< Empty when nothing will be probed.
  Tracing tracing;
  bool check_only = false;  ///< --check-hosts.
  std::string python;       ///< For a command that needs one; empty if none is to be added.
  bool measures = false;    ///< --measure.

  bool may_gain_hosts() const { return is_elastic && !probe_secret.empty(); }
};

struct HostSetup {
  int host = 0;           ///< Index in the job.
  std::string name;       ///< As the user listed it.
  std::string node_name;  ///< Unique in the job, for PMIx.
  std::string directory;
  bool local = false;  ///< The agent is the driver's child, with the driver's environment.
  SlotCount slot_count = SlotCount::listed;
};

enum class HostError : std::uint8_t { none, directory, program_missing, program_not_executable, other, last = other };

/// Under --check-hosts. Each is empty where the host has none.
struct SoftwareVersions {
  std::string python;
  std::string torch;
  std::string gpu_driver;
};

struct HostReport {
  HostError host_error = HostError::none;
  std::string host_error_text;
  std::string version;
  std::string user;
  std::string directory;
  bool local = false;
  std::string boot_id;     ///< Equal on hosts that share a kernel, and with it their cores.
  std::string network_id;  ///< Equal on hosts that share a network stack.
  std::vector<int> cpus;
  int usable_cores = 0;  ///< The CPUs, capped by the cgroup's quota.
  int gpus = 0;
  std::vector<InterfaceAddress> addresses;
  std::uint16_t probe_port = 0;
  std::uint16_t master_port = 0;  ///< Kept free until the launch.
  /// Why the PMIx plug-in does not load, if the job serves MPI. Under --check-hosts, why either plug-in does not.
  std::string mpi_error;
  int slots = 0;              ///< If it was to count them.
  std::string program;        ///< The file that the host error is about.
  bool lacks_python = false;  ///< The job's, so that it uses the default.
  SoftwareVersions software;
};

struct ProbeTarget {
  int host = 0;
  std::string address;
  std::uint16_t port = 0;
};

struct Probe {
  std::vector<ProbeTarget> targets;
  double timeout_seconds = 0;
  bool measures = false;  ///< Each target then gets a LinkMeasured in place of a ProbeResult.
};

/// The agent is to take part in probes again, when another host joins the job.
struct OpenProbes {};
struct ProbesOpen {
  std::uint16_t port = 0;
};
struct CloseProbes {};

struct ProbeResult {
  int host = 0;
  std::string address;
  std::string error;  ///< Empty when that host's agent answered.
};

struct Node {
  std::string name;
  int ranks = 0;
};

/// The same for every host. Ranks fill the nodes in order.
struct JobMap {
  std::vector<Node> nodes;
  std::string master_address;
  std::uint16_t master_port = 0;
  int generation = 0;
  int restarts = 0;
  bool has_survivors = false;
  bool has_used_libhvd = false;  ///< In an earlier generation.
  std::string pmix_error;        ///< Names a host that cannot serve PMIx. Then no host does.

  std::vector<int> ranks_per_node() const {
    std::vector<int> counts;
    counts.reserve(nodes.size());
    for (const Node& node : nodes) counts.push_back(node.ranks);
    return counts;
  }
};

/// A worker keeps its slot and GPU even when its local rank changes.
struct WorkerSlot {
  int slot = 0;
  int gpu = 0;
};

struct Launch {
  InterfaceAddress network;  ///< Without an interface if the user named an address that no interface has.
  bool oversubscribed = false;
  int node = 0;  ///< This host's index in the map.
  /// By local rank. A worker is a process; one that the agent does not have yet is started. No number is used twice.
  std::vector<int> workers;
  std::vector<WorkerSlot> worker_slots;
  std::optional<int> stdin_worker;  ///< A new worker that gets the Input from now on.
};

/// Under --standby, to a host that has become ready for ranks.
struct ExpectRanks {
  InterfaceAddress network;
  int slots = 0;
};

struct StandbyReport {
  enum class Outcome : std::uint8_t { ready, used, cold, last = cold };
  Outcome outcome = Outcome::ready;
  std::string reason;  ///< For cold starts.
};

struct LaunchConfirmed {
  int generation = 0;
  std::uint16_t master_port = 0;  ///< Reserved for the next generation.
};

/// Stop these workers and their descendants, and forget them.
struct Retire {
  std::vector<int> workers;
};

struct Retired {
  std::vector<int> workers;
};

struct WorkerEnteredElasticRun {
  int worker = 0;
  protocol::EnteredElasticRun abilities;
};

/// A rank in elastic::run has left a generation that is not over.
struct Rejoining {
  int rank = 0;
  bool planned = false;
};

struct RankStarted {
  int rank = 0;
  int pid = 0;
};

/// Whether the OOM killer ended a rank: it is certain to have run in the job's cgroup, or only on the host.
enum class OomReport : std::uint8_t { unknown, likely, killed, last = killed };

/// The exception that ended a Python program, from the hook or from TORCHELASTIC_ERROR_FILE.
struct RecordedError {
  std::string message;
  std::string traceback;
};

struct RankEnded {
  int rank = 0;
  int code = 0;
  int signal = 0;
  bool core_dumped = false;
  std::string start_error;  ///< Set if the program never ran.
  std::string last_errors;  ///< The last lines of its stderr.
  double time = 0;          ///< On the agent's own clock.
  bool stopped = false;     ///< The agent had told it to end.
  OomReport memory = OomReport::unknown;
  bool skipped_mpi_finalize = false;
  std::optional<protocol::PeerLoss> peer_loss;
  int worker = 0;
  CommitMark commit;
  RecordedError error;
  bool marked_steps = false;
  std::optional<std::uint64_t> steps;                   ///< If they can be seen.
  std::vector<protocol::GroupProgress> process_groups;  ///< torch.distributed's, as the rank left them.

  bool failed() const { return code != 0 || signal != 0; }
};

/// MPI_Abort. The rank waits to be ended.
struct RankAborted {
  int rank = 0;
  int code = 0;
  std::string message;
  std::string last_errors;
};

/// Whole lines. Only the last can be unfinished: on a terminal, when it is too long, or at the stream's end.
struct Output {
  int rank = 0;
  Stream stream = Stream::out;
  std::string bytes;

  /// What it takes from the output window. A short line takes far more of the driver's memory than its bytes.
  std::uint32_t cost() const { return static_cast<std::uint32_t>(bytes.size()) + 512; }
};

/// Output of that cost has been written to the user, so that much more may be sent.
struct OutputCredit {
  Stream stream = Stream::out;
  std::uint32_t bytes = 0;
};

/// For the rank that reads stdin. No bytes means end of file.
struct Input {
  std::string bytes;
};

struct InputCredit {
  std::uint32_t bytes = 0;
};

/// All of this host's members have entered a fence.
struct FenceEnter {
  std::vector<int> ranks;  ///< The members, ascending; empty for the whole job.
  std::string data;
  std::string name;  ///< Empty for PMIx.
};

/// Fences with the same members and name finish in the order in which they were entered.
struct FenceDone {
  std::vector<int> ranks;
  std::vector<Deflated> data;  ///< Every host's, for joined().
  std::string name;
};

/// Asks for what one rank has published, without a fence. The driver passes it on to that rank's host.
struct FetchRequest {
  int asker = 0;  ///< The asking host's index in the map.
  std::uint32_t id = 0;
  int rank = 0;
};

struct FetchReply {
  int asker = 0;
  std::uint32_t id = 0;
  std::optional<std::string> data;
};

/// A rank of this host has opened its libhvd session with this number, and is the first here to do so.
struct SessionOpened {
  int session = 0;
};

/// A rank takes no further part in a libhvd session. The driver passes it on to every host.
struct Departure {
  int rank = 0;
  int session = 0;
  bool and_later = false;     ///< Its process has exited.
  std::vector<int> others{};  ///< Further ranks that have left the same session.

  bool concerns(int other_session) const { return other_session == session || (and_later && other_session > session); }
};

enum class Ending : std::uint8_t {
  finished,   ///< Every rank has exited: clean up.
  stop,       ///< SIGTERM, and SIGKILL after the grace period.
  interrupt,  ///< Ctrl-C: as `stop`, but with SIGINT for the ranks that do not handle SIGTERM.
  kill,       ///< SIGKILL now.
  last = kill
};

struct End {
  Ending how = Ending::finished;
};

/// The agent cannot go on, and is stopping its workers.
struct AgentFailed {
  std::string reason;
};

/// No process or file of the job is left on this host, and all output has been sent.
struct ShutdownDone {};

using ToAgent =
    std::variant<JobSetup, HostSetup, Probe, JobMap, Launch, OutputCredit, Input, FenceDone, FetchRequest, FetchReply,
                 End, protocol::StoreEntry, Departure, DriverKeepalive, RankQuery, StackRequest, ForwardSignal,
                 OpenProbes, CloseProbes, Retire, protocol::HostsUpdated, protocol::GenerationOver, ClockCheck,
                 TraceCredit, Snapshot, FileData, TracebackAnswer, CommitSurvey, SaveParts, ReleaseCommits,
                 protocol::CommitAnswer, protocol::ChunkQuery, protocol::Chunk, ExpectRanks, MeasureHost>;
using ToDriver =
    std::variant<HostReport, ProbeResult, RankStarted, RankEnded, RankAborted, Output, InputCredit, FenceEnter,
                 FetchRequest, FetchReply, AgentFailed, ShutdownDone, protocol::StoreEntry, protocol::StoreQuery,
                 SessionOpened, Departure, AgentKeepalive, RankQueryReply, StackReply, MpiInitStarted, UnknownHeartbeat,
                 ProbesOpen, LaunchConfirmed, Retired, WorkerEnteredElasticRun, Rejoining, ClockCheck, TraceChunk,
                 SyncReport, PythonNotice, TracebackQuery, CommitOffer, PartsSaved, CommitsFinal, HostLeaving,
                 protocol::CommitQuery, protocol::ChunkQuery, protocol::Chunk, StandbyReport, HostSample, HostMeasured,
                 LinkMeasured>;

/// Without encoding it. It counts only what can be large.
std::size_t least_frame_bytes(const ToAgent& message);
/// These four throw protocol::ProtocolError.
std::string frame_for_agent(const ToAgent& message);
std::string frame_for_driver(const ToDriver& message);
ToAgent decode_for_agent(std::string_view payload);
ToDriver decode_for_driver(std::string_view payload);

}  // namespace hvdrun::wire
