#include <algorithm>
#include <climits>
#include <hvd/error.hpp>
#include <numeric>
#include <optional>
#include <set>
#include <thread>

#include "common/version.hpp"
#include "worker_runtime/backends/mpi/direct_exchange.hpp"
#include "worker_runtime/backends/mpi/mpi_library.hpp"
#include "worker_runtime/backends/mpi/mpi_plugin.hpp"
#include "worker_runtime/backends/mpi/ring_allreduce.hpp"
#include "worker_runtime/backends/mpi/without_yields.hpp"
#include "worker_runtime/backends/sigpipe_shield.hpp"

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

/// MPI counts in ints.
constexpr std::size_t kMaxBytes = std::size_t{1} << 30;
/// Open MPI allocates a buffer as large as an allreduce, and a larger one costs a page fault for each page.
constexpr std::size_t kAllreduceBytes = std::size_t{4} << 20;
// A channel is a tag.
constexpr int kAlltoallTag = 2;
constexpr int kRingTag = 3;
constexpr int kUnusedTag = 4;
constexpr int kCreateGroupTag = 5;

MPI_Datatype element_type(std::size_t width) {
  return width == 1 ? MPI_UINT8_T : width == 2 ? MPI_UINT16_T : width == 4 ? MPI_UINT32_T : MPI_UINT64_T;
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int size_of_comm(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

struct RankHost {
  int first_rank = 0;  ///< Of its host.
  int has_only_tcp = 0;
};
/// By rank.
using Hosts = std::vector<RankHost>;

/// Where ranks share a host, MPI's own allreduce is faster than the ring. Over RDMA the ring has not been measured.
bool is_all_over_tcp(const Hosts& hosts) {
  std::set<int> distinct;
  for (const RankHost& host : hosts) distinct.insert(host.first_rank);
  return distinct.size() == hosts.size() && std::ranges::all_of(hosts, &RankHost::has_only_tcp);
}

class MpiBackend : public Backend {
 public:
  /// Takes over the communicator, which must return its errors.
  MpiBackend(std::shared_ptr<MpiLibrary> library, MPI_Comm comm, Hosts hosts, Interruption& interruption)
      : Backend(rank_in(comm), size_of_comm(comm)),
        library_(std::move(library)),
        comm_(comm),
        hosts_(std::move(hosts)),
        over_tcp_(is_all_over_tcp(hosts_)),
        ring_(*library_, comm, kRingTag, rank(), size()),
        direct_(*library_, comm, kAlltoallTag, rank(), over_tcp_ ? kSegmentBytes : kMaxBytes),
        interruption_(interruption) {}

  ~MpiBackend() override { library_->free(comm_); }

  void allreduce(Bytes data, Reduction reduction) override {
    if (over_tcp_ && ring_.is_faster_for(data.size())) return ring_.run(data, reduction);
    const std::size_t width = size_of(reduction.type);
    in_chunks(data, kAllreduceBytes, [&](Bytes piece) {
      run(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, piece.data(), static_cast<int>(piece.size() / width),
          element_type(width), library_->operation(reduction));
    });
  }

  void broadcast(Bytes data, int root) override {
    if (is_tcp_pair()) return root == rank() ? exchange_in_pair(data, {}) : exchange_in_pair({}, data);
    in_chunks(data, kMaxBytes, [&](Bytes piece) {
      run(MPI_Bcast, MPI_Ibcast, piece.data(), static_cast<int>(piece.size()), MPI_BYTE, root);
    });
  }

  void allgather(Bytes data, Sizes blocks) override {
    if (data.empty()) return;
    if (is_tcp_pair()) {
      const std::array parts = {data.first(blocks[0]), data.last(blocks[1])};
      return exchange_in_pair(parts.at(rank()), parts.at(1 - rank()));
    }
    if (data.size() > INT_MAX) {
      for (int root = 0; root < size(); ++root) broadcast(take_front(data, blocks[root]), root);
      return;
    }
    const std::vector<int> counts(blocks.begin(), blocks.end());
    std::vector<int> offsets(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
    run(MPI_Allgatherv, MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data.data(), counts.data(), offsets.data(),
        MPI_BYTE);
  }

  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override {
    std::vector<ConstBytes> outgoing;
    std::vector<Bytes> incoming;
    cut_into(outgoing, input, sent);
    cut_into(incoming, output, received);
    direct_.run(std::move(outgoing), incoming);
  }

  std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) override {
    const SigpipeShield shield;
    // Holding the lock is safe here: groups are only made within the world's operations, so one at a time.
    const auto lock = library_->lock_for_call();
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(comm_, ranks.empty() ? MPI_UNDEFINED : ranks.front(), rank(), &part));
    return ranks.empty() ? nullptr : backend_for(part, ranks, interruption);
  }

  std::unique_ptr<Backend> subgroup_of_callers(const std::vector<int>& ranks, int /*id*/,
                                               Interruption& interruption) override {
    const SigpipeShield shield;
    const auto lock = library_->lock_for_call();
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_group(comm_, &all));
    check_mpi(MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &members));
    check_mpi(MPI_Comm_create_group(comm_, members, kCreateGroupTag, &part));
    MPI_Group_free(&members);
    MPI_Group_free(&all);
    check_mpi(MPI_Comm_set_errhandler(part, MPI_ERRORS_RETURN));
    return backend_for(part, ranks, interruption);
  }

  void make_progress() override {
    const SigpipeShield shield;
    const auto lock = library_->lock_for_call();
    int unused = 0;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kUnusedTag, comm_, &unused, MPI_STATUS_IGNORE));
  }

  int exchange(Words& outgoing, Words& incoming, int to, int from, int channel, Interruption* cancellation) override {
    const SigpipeShield shield;
    std::array<MPI_Request, 2> requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    std::array<MPI_Status, 2> statuses{};
    auto& [receiving, sending] = requests;
    const auto sent = static_cast<int>(outgoing.size());
    const auto room = static_cast<int>(incoming.size());
    {
      const auto lock = library_->lock_for_call();
      const int source = from == kAnyRank ? MPI_ANY_SOURCE : from;
      if (from != kNoRank)
        check_mpi(MPI_Irecv(incoming.data(), room, MPI_UINT64_T, source, channel, comm_, &receiving));
      if (to != kNoRank) check_mpi(MPI_Isend(outgoing.data(), sent, MPI_UINT64_T, to, channel, comm_, &sending));
    }
    try {
      if (!poll(requests, statuses, cancellation)) {
        interruption_.check();
        if (cancel_receive(receiving, statuses.front()) || to != kNoRank) cancellation->check();
      }
    } catch (const Error&) {
      leave_to_mpi(std::move(outgoing));
      leave_to_mpi(std::move(incoming));
      throw;
    }
    return statuses.front().MPI_SOURCE;
  }

  void send(ConstBytes data, int to, int channel) override { transfer(MPI_Isend, data, to, channel); }
  void receive(Bytes data, int from, int channel) override { transfer(MPI_Irecv, data, from, channel); }

 private:
  std::unique_ptr<Backend> backend_for(MPI_Comm part, const std::vector<int>& ranks, Interruption& interruption) const {
    Hosts hosts(ranks.size());
    std::ranges::transform(ranks, hosts.begin(), [&](int member) { return hosts_[member]; });
    return std::make_unique<MpiBackend>(library_, part, std::move(hosts), interruption);
  }

  /// There MPI's algorithms are one long message, which takes twice as long as segments do.
  bool is_tcp_pair() const { return over_tcp_ && size() == 2; }

  void exchange_in_pair(ConstBytes to_peer, Bytes from_peer) {
    std::vector<ConstBytes> outgoing(2);
    std::array<Bytes, 2> incoming{};
    outgoing[1 - rank()] = to_peer;
    incoming.at(1 - rank()) = from_peer;
    direct_.run(std::move(outgoing), incoming);
  }

  template <class Blocking, class Starting, class... Arguments>
  void run(Blocking blocking, Starting starting, Arguments... arguments) {
    const SigpipeShield shield;
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const auto lock = library_->lock_for_call();
      if (!library_->is_serialized()) return check_mpi(blocking(arguments..., comm_));
      check_mpi(starting(arguments..., comm_, &request));
    }
    library_->finish({&request, 1});
  }

  /// MPI can only be polled. The yields begin after a small message's time on a fast link. The pauses begin after more
  /// than a slow link's round trip, and grow with the wait. Returns false if the wait was interrupted.
  bool poll(std::span<MPI_Request> requests, std::span<MPI_Status> statuses, const Interruption* cancellation) {
    const auto began = std::chrono::steady_clock::now();
    std::optional<WithoutYields> at_first;
    if (!library_->oversubscribed()) at_first.emplace();
    while (!library_->are_done(requests, statuses.data())) {
      if (interruption_.raised() || (cancellation != nullptr && cancellation->raised())) return false;
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - began;
      if (waited > 50us) at_first.reset();
      if (waited < (library_->oversubscribed() ? 200us : 8000us)) continue;
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
    }
    return true;
  }

  /// Returns false if the message has come after all.
  bool cancel_receive(MPI_Request& request, MPI_Status& status) {
    if (request == MPI_REQUEST_NULL) return true;
    const auto lock = library_->lock_for_call();
    int is_cancelled = 0;
    check_mpi(MPI_Cancel(&request));
    check_mpi(MPI_Wait(&request, &status));
    check_mpi(MPI_Test_cancelled(&status, &is_cancelled));
    return is_cancelled != 0;
  }

  template <class Start, class Byte>
  void transfer(Start start, std::span<Byte> data, int peer, int channel) {
    const SigpipeShield shield;
    in_chunks(data, kMaxBytes, [&](std::span<Byte> chunk) {
      MPI_Request request = MPI_REQUEST_NULL;
      {
        const auto lock = library_->lock_for_call();
        check_mpi(start(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, peer, channel, comm_, &request));
      }
      library_->finish({&request, 1});
    });
  }

  std::shared_ptr<MpiLibrary> library_;
  MPI_Comm comm_;
  Hosts hosts_;
  bool over_tcp_;
  RingAllreduce ring_;
  DirectExchange direct_;
  Interruption& interruption_;
};

Hosts hosts_of_ranks(MPI_Comm comm) {
  MPI_Comm local = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local));
  RankHost own{rank_in(comm), mpi_has_only_tcp() ? 1 : 0};
  check_mpi(MPI_Bcast(&own.first_rank, 1, MPI_INT, 0, local));
  MPI_Comm_free(&local);
  Hosts hosts(size_of_comm(comm));
  check_mpi(MPI_Allgather(&own, 2, MPI_INT, hosts.data(), 2, MPI_INT, comm));
  return hosts;
}

BackendWorld open_world(const BackendSettings& settings, Interruption& interruption) {
  const auto library = std::make_shared<MpiLibrary>(settings);
  try {
    const SigpipeShield shield;
    MPI_Comm comm = MPI_COMM_NULL;
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    const Hosts hosts = hosts_of_ranks(comm);
    BackendWorld world{library, std::make_unique<MpiBackend>(library, comm, hosts, interruption)};
    for (const RankHost& host : hosts) world.hosts.push_back(host.first_rank);
    return world;
  } catch (...) {
    library->abandon();
    throw;
  }
}

}  // namespace

extern "C" HVD_API const MpiPlugin hvd_mpi_plugin{common::version, check_mpi_can_start, open_world};

}  // namespace hvd::detail
