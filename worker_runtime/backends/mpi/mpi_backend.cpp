#include "worker_runtime/backends/mpi/mpi_backend.hpp"

#include <climits>
#include <numeric>
#include <thread>

#include "worker_runtime/backends/mpi/mpi_library.hpp"
#include "worker_runtime/backends/sigpipe_shield.hpp"

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

/// MPI counts in ints.
constexpr std::size_t kMostBytes = std::size_t{1} << 30;
/// Open MPI allocates a buffer as large as an allreduce, and a larger one costs a page fault for each page.
constexpr std::size_t kAllreduceBytes = std::size_t{4} << 20;
constexpr int kMeetingTag = 1;
constexpr int kAlltoallTag = 2;
constexpr int kUnusedTag = 3;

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

class MpiBackend : public Backend {
 public:
  /// Takes over the communicator.
  MpiBackend(std::shared_ptr<MpiLibrary> library, MPI_Comm comm, Interruption& interruption)
      : Backend(rank_in(comm), size_of_comm(comm)),
        library_(std::move(library)),
        comm_(comm),
        interruption_(interruption) {
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
  }

  ~MpiBackend() override {
    if (library_->abandoned()) return;
    const auto turn = library_->turn();
    MPI_Comm_free(&comm_);
  }

  void allreduce(Bytes data, Reduction reduction) override {
    const std::size_t width = size_of(reduction.type);
    in_pieces(data, kAllreduceBytes, [&](Bytes piece) {
      run(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, piece.data(), static_cast<int>(piece.size() / width),
          element_type(width), library_->operation(reduction));
    });
  }

  void broadcast(Bytes data, int root) override {
    in_pieces(data, kMostBytes, [&](Bytes piece) {
      run(MPI_Bcast, MPI_Ibcast, piece.data(), static_cast<int>(piece.size()), MPI_BYTE, root);
    });
  }

  void allgather(Bytes data, Sizes blocks) override {
    if (data.empty()) return;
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

  /// Point to point: no rank knows whether another's offsets would overflow MPI_Alltoallv's ints.
  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override {
    const SigpipeShield shield;
    std::vector<MPI_Request> requests;
    for (int peer = 0; peer < size(); ++peer) {
      const ConstBytes outgoing = take_front(input, sent[peer]);
      const Bytes incoming = take_front(output, received[peer]);
      if (peer == rank()) {
        copy_bytes(incoming, outgoing);
        continue;
      }
      const auto turn = library_->turn();
      in_pieces(incoming, kMostBytes, [&](Bytes piece) {
        check_mpi(MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, peer, kAlltoallTag, comm_,
                            &requests.emplace_back()));
      });
      in_pieces(outgoing, kMostBytes, [&](ConstBytes piece) {
        check_mpi(MPI_Isend(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, peer, kAlltoallTag, comm_,
                            &requests.emplace_back()));
      });
    }
    finish(requests);
  }

  std::unique_ptr<Backend> subgroup(const std::vector<int>& ranks, Interruption& interruption) override {
    const SigpipeShield shield;
    // Holding the turn is safe here: groups are only made within the world's operations, so one at a time.
    const auto turn = library_->turn();
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(comm_, ranks.empty() ? MPI_UNDEFINED : ranks.front(), rank(), &part));
    return ranks.empty() ? nullptr : std::make_unique<MpiBackend>(library_, part, interruption);
  }

  void nudge() override {
    const SigpipeShield shield;
    const auto turn = library_->turn();
    int unused = 0;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kUnusedTag, comm_, &unused, MPI_STATUS_IGNORE));
  }

 private:
  template <class Blocking, class Starting, class... Arguments>
  void run(Blocking blocking, Starting starting, Arguments... arguments) {
    const SigpipeShield shield;
    if (!library_->takes_turns()) return check_mpi(blocking(arguments..., comm_));
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const auto turn = library_->turn();
      check_mpi(starting(arguments..., comm_, &request));
    }
    finish({&request, 1});
  }

  bool are_done(std::span<MPI_Request> requests) {
    const auto turn = library_->turn();
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
    return done != 0;
  }

  /// Cannot be interrupted, since MPI would go on writing to the caller's buffer.
  void finish(std::span<MPI_Request> requests) {
    while (!are_done(requests)) {
      if (library_->takes_turns()) std::this_thread::yield();
    }
  }

  /// MPI can only be polled. The pauses grow with the wait, so they add at most a sixteenth to it.
  void pass_on(std::vector<std::uint64_t>& words, int to, int from) override {
    const SigpipeShield shield;
    std::array<MPI_Request, 2> requests{};
    const int count = static_cast<int>(words.size());
    incoming_.resize(words.size());
    {
      const auto turn = library_->turn();
      check_mpi(MPI_Irecv(incoming_.data(), count, MPI_UINT64_T, from, kMeetingTag, comm_, requests.data()));
      check_mpi(MPI_Isend(words.data(), count, MPI_UINT64_T, to, kMeetingTag, comm_, &requests[1]));
    }
    const auto began = std::chrono::steady_clock::now();
    while (!are_done(requests)) {
      if (interruption_.raised()) give_up(words);
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - began;
      if (waited < (library_->oversubscribed() ? 200us : 2000us)) continue;
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
    }
    words.swap(incoming_);
  }

  /// MPI keeps the unfinished requests, so their buffers must last as long as the process.
  void give_up(std::vector<std::uint64_t>& outgoing) {
    static std::mutex guard;
    static auto& kept = *new std::list<std::vector<std::uint64_t>>;
    const std::lock_guard lock(guard);
    kept.push_back(std::move(outgoing));
    kept.push_back(std::move(incoming_));
    interruption_.check();
  }

  std::shared_ptr<MpiLibrary> library_;
  MPI_Comm comm_;
  Interruption& interruption_;
  std::vector<std::uint64_t> incoming_;
};

std::vector<int> hosts_of_ranks(MPI_Comm comm) {
  MPI_Comm local = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local));
  int leader = rank_in(comm);
  check_mpi(MPI_Bcast(&leader, 1, MPI_INT, 0, local));
  MPI_Comm_free(&local);
  std::vector<int> leaders(size_of_comm(comm));
  check_mpi(MPI_Allgather(&leader, 1, MPI_INT, leaders.data(), 1, MPI_INT, comm));
  return leaders;
}

}  // namespace

MpiWorld open_mpi_world(MpiSettings settings, Interruption& interruption) {
  const auto library = std::make_shared<MpiLibrary>(settings);
  try {
    const SigpipeShield shield;
    MPI_Comm comm = MPI_COMM_NULL;
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    return {library, std::make_unique<MpiBackend>(library, comm, interruption), hosts_of_ranks(comm)};
  } catch (...) {
    library->abandon();
    throw;
  }
}

}  // namespace hvd::detail
