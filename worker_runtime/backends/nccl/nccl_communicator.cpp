#include "worker_runtime/backends/nccl/nccl_communicator.hpp"

#include <utility>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

static_assert(sizeof(ncclUniqueId) == Gpu::kIdBytes);

constexpr std::chrono::seconds kTimeToHearOfPeer{5};

std::string nccl_failure(const CudaContext& context, ncclResult_t result) {
  const NcclLibrary& nccl = load_nccl(context.host);
  const char* last = nccl.ncclGetLastError(nullptr);
  const std::string detail = common::printable(common::trim(last != nullptr ? last : ""), 500);
  return fmt::format("NCCL failed on {}, GPU {}: {}{}{}", context.host, context.index, nccl.ncclGetErrorString(result),
                     detail.empty() ? "" : ": ", detail);
}

ncclDataType_t nccl_type(DType type) {
  constexpr std::array<ncclDataType_t, kDTypes> kTypes = {
      ncclInt8,   ncclUint8, ncclNumTypes, ncclNumTypes, ncclInt32,   ncclUint32, ncclInt64,
      ncclUint64, ncclUint8, ncclFloat16,  ncclBfloat16, ncclFloat32, ncclFloat64};
  return kTypes.at(static_cast<std::size_t>(type));
}

ncclRedOp_t nccl_op(Reduction reduction) {
  const bool is_bool = reduction.type == DType::boolean;
  if (reduction.op == Op::sum) return is_bool ? ncclMax : ncclSum;
  if (reduction.op == Op::product) return is_bool ? ncclMin : ncclProd;
  return reduction.op == Op::min ? ncclMin : ncclMax;
}

class NcclCommunicator : public GpuCommunicator {
 public:
  NcclCommunicator(std::shared_ptr<const CudaContext> context, int rank, int size, CUstream stream, Owner owner)
      : context_(std::move(context)),
        nccl_(load_nccl(context_->host)),
        rank_(rank),
        size_(size),
        stream_(stream),
        owner_(std::move(owner)) {}

  /// ncclCommDestroy would wait for the peers. No work is under way here unless something has failed.
  ~NcclCommunicator() override {
    const CudaContext::Current current(*context_);
    if (comm_ != nullptr) nccl_.ncclCommAbort(comm_);
  }

  void open(const std::string& id_bytes) {
    const CudaContext::Current current(*context_);
    ncclUniqueId id{};
    id_bytes.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    settle(nccl_.ncclCommInitRankConfig(&comm_, size_, id, rank_, &config));
  }

  void allreduce(ConstBytes input, Bytes result, Reduction reduction) override {
    if (input.empty()) return;
    as_group([&] {
      expect(nccl_.ncclAllReduce(input.data(), result.data(), input.size() / size_of(reduction.type),
                                 nccl_type(reduction.type), nccl_op(reduction), comm_, stream_));
    });
  }

  void reduce(Pieces pieces, Bytes result, Reduction reduction) override {
    const std::size_t width = size_of(reduction.type);
    as_group([&] {
      if (are_even(pieces)) {
        return expect(nccl_.ncclReduceScatter(pieces[0].data.data(), result.data(), result.size() / width,
                                              nccl_type(reduction.type), nccl_op(reduction), comm_, stream_));
      }
      for (const Piece& piece : pieces) {
        if (piece.data.empty()) continue;
        expect(nccl_.ncclReduce(piece.data.data(), piece.rank == rank_ ? result.data() : nullptr,
                                piece.data.size() / width, nccl_type(reduction.type), nccl_op(reduction), piece.rank,
                                comm_, stream_));
      }
    });
  }

  void broadcast(Pieces pieces) override {
    as_group([&] {
      if (are_even(pieces)) {
        const Bytes own = pieces[rank_].data;
        return expect(nccl_.ncclAllGather(own.data(), pieces[0].data.data(), own.size(), ncclUint8, comm_, stream_));
      }
      for (const Piece& piece : pieces) {
        if (piece.data.empty()) continue;
        expect(nccl_.ncclBroadcast(piece.data.data(), piece.data.data(), piece.data.size(), ncclUint8, piece.rank,
                                   comm_, stream_));
      }
    });
  }

  void exchange(Pieces sent, Pieces received) override {
    as_group([&] {
      for (const Piece& piece : sent) {
        if (!piece.data.empty())
          expect(nccl_.ncclSend(piece.data.data(), piece.data.size(), ncclUint8, piece.rank, comm_, stream_));
      }
      for (const Piece& piece : received) {
        if (!piece.data.empty())
          expect(nccl_.ncclRecv(piece.data.data(), piece.data.size(), ncclUint8, piece.rank, comm_, stream_));
      }
    });
  }

  void check() override { is_settled(); }

 private:
  /// One equal piece for each rank, side by side and in their order.
  bool are_even(Pieces pieces) const {
    if (std::ssize(pieces) != size_ || pieces[0].data.empty()) return false;
    const Bytes first = pieces[0].data;
    for (int rank = 0; rank < size_; ++rank) {
      const Piece& piece = pieces[rank];
      if (piece.rank != rank || piece.data.size() != first.size() ||
          piece.data.data() != first.data() + rank * first.size())
        return false;
    }
    return true;
  }

  /// Also for one call, which NCCL would otherwise put into a group itself, at the same cost.
  template <class Calls>
  void as_group(const Calls& calls) {
    const CudaContext::Current current(*context_);
    expect(nccl_.ncclGroupStart());
    try {
      calls();
    } catch (const Error&) {
      // The group belongs to the thread, which may be the program's.
      nccl_.ncclGroupEnd();
      throw;
    }
    settle(nccl_.ncclGroupEnd());
  }

  /// While a non-blocking communicator is in progress, its work is not yet in the stream, and it takes no other call.
  void settle(ncclResult_t result) {
    expect(result);
    if (result == ncclInProgress) owner_.wait_until([this] { return is_settled(); });
  }

  bool is_settled() {
    ncclResult_t state = ncclSuccess;
    expect(nccl_.ncclCommGetAsyncError(comm_, &state));
    expect(state);
    return state == ncclSuccess;
  }

  void expect(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string failure = nccl_failure(*context_, result);
    const bool is_new = !std::exchange(has_failed_, true);
    if (result == ncclRemoteError) {
      // elastic::run would take it in silence.
      if (is_new && !owner_.interruption.raised()) owner_.warn(failure);
      throw PeerLostError(failure);
    }
    // At any time, that can be a peer's death, or this host's own lack of /dev/shm or of locked memory: NCCL connects
    // at first use. Only the launcher knows.
    if (result == ncclSystemError && is_new) {
      owner_.interruption.wait_for(kTimeToHearOfPeer);
      owner_.interruption.check_when_due();
    }
    throw Error(failure);
  }

  std::shared_ptr<const CudaContext> context_;
  const NcclLibrary& nccl_;
  int rank_;
  int size_;
  CUstream stream_;
  Owner owner_;
  bool has_failed_ = false;
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::string new_nccl_id(const CudaContext& context) {
  const CudaContext::Current current(context);
  ncclUniqueId id{};
  const ncclResult_t result = load_nccl(context.host).ncclGetUniqueId(&id);
  if (result != ncclSuccess) throw Error(nccl_failure(context, result));
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<GpuCommunicator> connect_nccl(std::shared_ptr<const CudaContext> context, const std::string& id,
                                              int rank, int size, CUstream stream, GpuCommunicator::Owner owner) {
  auto ranks = std::make_unique<NcclCommunicator>(std::move(context), rank, size, stream, std::move(owner));
  ranks->open(id);
  return ranks;
}

}  // namespace hvd::detail
