#include "worker_runtime/backends/mpi/mpi_backend.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <hvd/error.hpp>

namespace hvd::detail {
namespace {

/// MPI counts in ints.
constexpr std::size_t kPiece = std::size_t{1} << 27;

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(std::string("MPI failed: ") + text.data());
}

class MpiBackend : public Backend {
 public:
  MpiBackend() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) throw UsageError("MPI has ended in this process and cannot start again; keep one hvd::Session");
    MPI_Initialized(&started_by_program_);
    if (started_by_program_ == 0) check(MPI_Init(nullptr, nullptr));
    check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_));
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm_, &rank_);
  }

  ~MpiBackend() override {
    if (std::uncaught_exceptions() > 0) return;
    MPI_Comm_free(&comm_);
    if (started_by_program_ == 0) MPI_Finalize();
  }

  int rank() const override { return rank_; }

  std::vector<int> hosts() const override {
    MPI_Comm local = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local));
    int leader = rank_;
    check(MPI_Bcast(&leader, 1, MPI_INT, 0, local));
    MPI_Comm_free(&local);
    int size = 0;
    MPI_Comm_size(comm_, &size);
    std::vector<int> leaders(size);
    check(MPI_Allgather(&leader, 1, MPI_INT, leaders.data(), 1, MPI_INT, comm_));
    return leaders;
  }

  void allreduce(void* data, std::size_t count, DataType type, Op op) override {
    const std::array types = {MPI_INT8_T,   MPI_UINT8_T, MPI_INT16_T,  MPI_UINT16_T, MPI_INT32_T,
                              MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T, MPI_FLOAT,    MPI_DOUBLE};
    const std::array ops = {MPI_SUM, MPI_SUM, MPI_MIN, MPI_MAX, MPI_PROD};
    MPI_Datatype element = types.at(static_cast<std::size_t>(type));
    int width = 0;
    MPI_Type_size(element, &width);
    for (std::size_t done = 0; done < count; done += kPiece) {
      check(MPI_Allreduce(MPI_IN_PLACE, static_cast<std::byte*>(data) + done * width,
                          static_cast<int>(std::min(kPiece, count - done)), element,
                          ops.at(static_cast<std::size_t>(op)), comm_));
    }
  }

  void broadcast(std::span<std::byte> data, int root) override {
    for (std::size_t done = 0; done < data.size(); done += kPiece) {
      check(MPI_Bcast(&data[done], static_cast<int>(std::min(kPiece, data.size() - done)), MPI_BYTE, root, comm_));
    }
  }

  void allgather(std::span<std::byte> data, std::span<const std::size_t> block_bytes) override {
    for (int root = 0; root < std::ssize(block_bytes); ++root) {
      broadcast(data.first(block_bytes[root]), root);
      data = data.subspan(block_bytes[root]);
    }
  }

  void barrier() override { check(MPI_Barrier(comm_)); }

 private:
  int started_by_program_ = 0;
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
};

}  // namespace

bool mpi_is_wanted() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0 || std::getenv("PMIX_RANK") != nullptr || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
}

std::unique_ptr<Backend> open_mpi_backend() { return std::make_unique<MpiBackend>(); }

}  // namespace hvd::detail
