#include "worker_runtime/backends/mpi/mpi_library.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <hvd/error.hpp>
#include <thread>
#include <utility>

#include "common/devices.hpp"
#include "common/environment.hpp"
#include "common/text.hpp"
#include "worker_runtime/kernels/kernels.hpp"

namespace hvd::detail {
namespace {

/// MPI passes no context to an operation, so each reduction has a function of its own.
template <std::size_t Index>
void apply_kernel(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {  // NOLINT(*-non-const-parameter)
  constexpr auto kOp = static_cast<Op>(Index % kReduceOps + static_cast<std::size_t>(Op::sum));
  reduce_kernel(static_cast<DType>(Index / kReduceOps), kOp)(in_out, in, in_out, *count);
}

template <std::size_t... Indices>
void create_operations(std::span<MPI_Op> operations, std::index_sequence<Indices...> /*all*/) {
  (check_mpi(MPI_Op_create(apply_kernel<Indices>, /*commute=*/1, &operations[Indices])), ...);
}

/// A session started MPI and could not end it, so the ranks are out of step.
std::atomic<bool> mpi_was_abandoned;
/// In the present session.
std::atomic<bool> mpi_has_failed;

/// An earlier session has started MPI, and has left it to the next one, or to the exit, to end it.
std::atomic<bool> mpi_is_kept;

void finalize_at_exit(int status, void* process) {
  int ended = 0;
  if (status != 0 || !mpi_is_kept || !static_cast<const OwningProcess*>(process)->is_current()) return;
  MPI_Finalized(&ended);
  if (ended == 0) MPI_Finalize();
}

bool mpi_has_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

/// MPI_Finalize would go on to use the parent's connections, and wait for ever for threads that only the parent has.
[[noreturn]] void end_forked_child() {
  std::fputs(
      "hvd error: a forked child has called MPI_Finalize, which only the rank itself may do. The child ends here\n",
      stderr);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  mpi_has_failed = true;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(std::string("MPI failed: ") + text.data());
}

bool mpi_has_only_tcp() {
  if (!common::has_rdma()) return true;
  const common::Environment variables = common::read_environment();
  const std::string transports = common::lookup(variables, "OMPI_MCA_btl").value_or("");
  const auto is_not_rdma = [](std::string_view name) {
    return name == "self" || name == "vader" || name == "sm" || name == "tcp";
  };
  return common::lookup(variables, "OMPI_MCA_pml") == "ob1" && !transports.empty() &&
         std::ranges::all_of(common::split(transports, ','), is_not_rdma);
}

void check_mpi_can_start() {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended == 0 && !mpi_was_abandoned) return;
  throw UsageError(
      "MPI has ended in this process, and cannot start again. Keep one hvd::Session, call MPI_Init yourself "
      "before the first, or use --gloo");
}

MpiLibrary::MpiLibrary(const BackendSettings& settings)
    : oversubscribed_(settings.oversubscribed), started_here_(mpi_is_kept.exchange(false) || !mpi_has_started()) {
  mpi_has_failed = false;
  int level = MPI_THREAD_SINGLE;
  if (!mpi_has_started()) {
    // Open MPI polls while it waits, which in the background would take half a core from the program's computing. It
    // reads this only from the environment, which MPI_Init changes too.
    ::setenv("OMPI_MCA_mpi_yield_when_idle", "1", /*replace=*/0);
    check_mpi(MPI_Init_thread(nullptr, nullptr, settings.threads_disabled ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE,
                              &level));
  } else {
    check_mpi(MPI_Query_thread(&level));
  }
  is_serialized_ = level < MPI_THREAD_MULTIPLE;
  // A program that started MPI itself makes calls of its own, which would not take our lock.
  allows_background_thread_ = !is_serialized_ || (started_here_ && level == MPI_THREAD_SERIALIZED);
  create_operations(operations_, std::make_index_sequence<kDTypes * kReduceOps>());
}

void MpiLibrary::before_finalize(std::function<void()> leave) {
  leave_ = std::move(leave);
  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while MPI can still be used.
  const auto on_delete = [](MPI_Comm /*comm*/, int /*key*/, void* self, void* /*extra*/) -> int {
    auto& library = *static_cast<MpiLibrary*>(self);
    if (!library.process_.is_current()) end_forked_child();
    const std::function<void()> leave_now = std::exchange(library.leave_, {});
    if (leave_now) {
      library.finalizing_ = true;
      leave_now();
    }
    return MPI_SUCCESS;
  };
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &finalize_key_, nullptr));
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, this));
}

MpiLibrary::~MpiLibrary() {
  if (leave_) {
    leave_ = {};
    MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
    MPI_Comm_free_keyval(&finalize_key_);
  }
  if (abandoned()) {
    mpi_was_abandoned = started_here_;
    return;
  }
  for (MPI_Op& operation : operations_) MPI_Op_free(&operation);
  if (!started_here_ || finalizing_) return;
  if (!is_kept_) {
    MPI_Finalize();
    return;
  }
  mpi_is_kept = true;
  static OwningProcess keeper = process_;
  [[maybe_unused]] static const int registered = ::on_exit(finalize_at_exit, &keeper);
}

bool MpiLibrary::abandoned() const { return abandoned_ || mpi_has_failed; }

std::unique_lock<std::mutex> MpiLibrary::lock_for_call() {
  auto lock = is_serialized_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  if (mpi_has_failed) throw Error("MPI has failed in another operation, and cannot be used any more");
  return lock;
}

void MpiLibrary::free(MPI_Comm& comm) {
  if (abandoned()) return;
  const auto lock = is_serialized_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  MPI_Comm_free(&comm);
}

bool MpiLibrary::are_done(std::span<MPI_Request> requests, MPI_Status* statuses) {
  const auto lock = lock_for_call();
  int done = 0;
  check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses));
  return done != 0;
}

void MpiLibrary::finish(std::span<MPI_Request> requests) {
  while (!are_done(requests)) {
    if (is_serialized_) std::this_thread::yield();
  }
}

MPI_Op MpiLibrary::operation(Reduction reduction) const {
  return operations_.at(static_cast<std::size_t>(reduction.type) * kReduceOps + reduce_index(reduction.op));
}

}  // namespace hvd::detail
