// usage: gpu_scenarios NAME
// Each makes its own session, and prints what the test looks at. They call the CUDA driver as a program's own code
// would.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <future>
#include <hvd/hvd.hpp>
#include <map>

#include "expect.hpp"

namespace {

using Floats = hvd::GpuVector<float>;
using hvd::Op;

static_assert(std::is_convertible_v<CUstream, hvd::GpuStream> && !std::is_convertible_v<CUstream*, hvd::GpuStream> &&
              !std::is_convertible_v<float*, hvd::GpuStream>);

/// A stream of the program's own, on the rank's GPU, which it can keep busy.
class OwnStream {
 public:
  explicit OwnStream(int gpu) {
    CUcontext context = nullptr;
    expect(cuDeviceGet(&device_, gpu) == 0 && cuDevicePrimaryCtxRetain(&context, device_) == 0 &&
               cuCtxPushCurrent(context) == 0 && cuStreamCreateWithPriority(&handle, CU_STREAM_NON_BLOCKING, 0) == 0,
           "a stream");
  }
  ~OwnStream() {
    CUcontext context = nullptr;
    cuStreamSynchronize(handle);
    cuStreamDestroy(handle);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRelease(device_);
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;

  void block_until(const char* file) const {
    const auto wait = [](void* name) { wait_for_file(static_cast<const char*>(name)); };
    expect(cuLaunchHostFunc(handle, wait, const_cast<char*>(file)) == 0, "a host function");
  }

  void fill(hvd::GpuVector<std::uint8_t>& values, int value) const {
    expect(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(values.data()), value, values.size(), handle) == 0, "a fill");
  }

  CUstream handle = nullptr;

 private:
  CUdevice device_ = 0;
};

float mean_rank(hvd::Session& session, const std::string& name = "") {
  Floats rank(session, std::vector(100, static_cast<float>(session.world().rank())));
  session.world().allreduce(rank.span(), {.name = name});
  return rank.to_host().back();
}

/// Rank 1's input is written only after "go" appears, and an unrelated stream is busy until "finish" does.
void late_stream() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  mean_rank(session);
  const OwnStream early(session.gpu());
  const OwnStream late(session.gpu());
  const OwnStream unrelated(session.gpu());
  std::array values = {hvd::GpuVector<std::uint8_t>(session, std::vector<std::uint8_t>(999), early.handle),
                       hvd::GpuVector<std::uint8_t>(session, std::vector<std::uint8_t>(999), late.handle)};
  // The real driver runs one host function at a time.
  if (std::getenv("RANKS_APART") == nullptr) unrelated.block_until("finish");
  if (world.rank() == 1) late.block_until("go");
  early.fill(values[0], 3);
  late.fill(values[1], 5);
  hvd::Handle pending =
      world.grouped_allreduce_async({values[0].span(), values[1].span()}, {.name = "fc1", .op = Op::sum});
  std::printf("submitted\n");
  pending.wait();
  std::printf("sums %d %d\n", values[0].to_host().back(), values[1].to_host().back());
}

using Bytes = hvd::GpuVector<std::uint8_t>;

void copy_in(const OwnStream& stream, Bytes& to, const Bytes& from) {
  expect(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to.data()), reinterpret_cast<CUdeviceptr>(from.data()), to.size(),
                       stream.handle) == 0,
         "a copy");
}

/// Until "go" appears, rank 1's stream has produced no input, so no transfer can end.
void stream_waits() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  mean_rank(session);
  const OwnStream stream(session.gpu());
  const OwnStream reader(session.gpu());
  const std::vector<std::uint8_t> zeros(999);
  Bytes values(session, zeros, stream.handle);
  Bytes unwaited(session, zeros, reader.handle);
  Bytes waited(session, zeros, reader.handle);
  // NCCL connects at the first call of each kind, which can wait for the whole device.
  world.allgather(values.span());
  if (world.rank() == 1) stream.block_until("go");
  stream.fill(values, 1);
  for (int round = 0; round < 3; ++round)
    world.allreduce_async(values.span(), {.name = "doubled", .op = Op::sum}).wait_in_stream();
  const Bytes gathered = world.allgather_async(values.span()).get_in_stream();
  hvd::Handle last = world.allreduce_async(values.span(), {.op = Op::sum});
  copy_in(reader, unwaited, values);
  const bool is_early = unwaited.to_host().back() < 16;
  last.wait_in_stream(reader.handle);
  copy_in(reader, waited, values);
  std::printf("enqueued %s\n", is_early && !last.ready() ? "early" : "late");
  std::printf("sums %d %d of %zu\n", gathered.to_host().back(), waited.to_host().back(), gathered.size());
}

/// On the ranks whose numbers are in the environment variable HOST_WAITS.
bool waits_on_host(hvd::Session& session) {
  const char* ranks = std::getenv("HOST_WAITS");
  return ranks != nullptr && std::strchr(ranks, '0' + session.world().rank()) != nullptr;
}

void steady_steps() {
  hvd::Session session;
  const OwnStream stream(session.gpu());
  Floats values(session, std::vector(100, 1.0F), stream.handle);
  const bool host_waits = waits_on_host(session);
  for (int step = 0; step < 200; ++step) {
    hvd::Handle pending = session.world().allreduce_async(values.span(), {.name = "gradient"});
    host_waits ? pending.wait() : static_cast<void>(pending.wait_in_stream());
  }
  std::printf("%g\n", values.to_host().back());
}

/// The host is through at once, and the GPU ends a step every fifth of a second.
void deep_queue() {
  hvd::Session session;
  mean_rank(session);
  const OwnStream stream(session.gpu());
  Floats values(session, std::vector(100, 1.0F), stream.handle);
  for (int step = 0; step < 25; ++step) {
    cuLaunchHostFunc(
        stream.handle, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }, nullptr);
    session.world().allreduce_async(values.span()).wait_in_stream();
  }
}

/// The gradients come one by one while the GPU is at an earlier transfer.
void busy_gpu() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const OwnStream stream(session.gpu());
  Floats values(session, std::vector(1000, 1.0F), stream.handle);
  const auto start = [&](std::size_t first, std::size_t count) {
    return world.allreduce_async(hvd::GpuSpan(values.data() + first, count, stream.handle), {.op = Op::sum});
  };
  start(0, 1).wait();
  stream.block_until("go");
  std::vector<hvd::Handle> pending;
  pending.push_back(start(0, 1));
  world.barrier();
  for (std::size_t i = 1; i <= 100; ++i) {
    pending.push_back(start(4 * i, 4));
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  for (hvd::Handle& handle : pending) handle.wait_in_stream();
  std::puts("enqueued");
}

/// A large tensor between two small ones, whose sizes are no multiples of 16 bytes.
void bucket_order() {
  hvd::Session session;
  Floats first(session, std::vector(3, 1.0F));
  Floats large(session, std::vector(5'000'000, 1.0F));
  Floats last(session, std::vector(5, 1.0F));
  session.world().grouped_allreduce({first.span(), large.span(), last.span()}, {.op = Op::sum});
}

/// Between two lines, it uses all that goes through host memory.
void staging() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  Floats values(session, std::vector(1000, static_cast<float>(world.rank())));
  std::puts("begin");
  world.allreduce(values.span(), {.op = Op::max});
  const Floats part = world.reducescatter(values.span(), {.op = Op::max});
  world.allreduce(values.span(), {.compression = hvd::Compression::fp16});
  world.rank() == 0 ? world.send(values.span(), 1) : static_cast<void>(world.recv(values.span(), 0));
  std::puts("end");
  expect(values.to_host() == std::vector(1000, 1.0F) && part.to_host() == std::vector(500, 1.0F), "the values");
}

/// It prints each sum as a program would save it: after its stream, and with no further call of libhvd's.
void saved_sums() {
  hvd::Session session;
  const OwnStream stream(session.gpu());
  Bytes values(session, std::vector<std::uint8_t>(99), stream.handle);
  for (int step = 0; step < 5; ++step) {
    stream.fill(values, 1);
    hvd::Handle pending = session.world().allreduce_async(values.span(), {.name = "step", .op = Op::sum});
    waits_on_host(session) ? pending.wait() : static_cast<void>(pending.wait_in_stream());
    std::printf("saved %d\n", values.to_host().back());
  }
}

/// Rank 0 aborts its session while its transfer waits for the stream of rank 1, which goes on when "go" appears.
void aborts_behind_a_transfer() {
  hvd::Session session;
  mean_rank(session);
  const OwnStream stream(session.gpu());
  Bytes values(session, std::vector<std::uint8_t>(99), stream.handle);
  if (session.world().rank() == 1) stream.block_until("go");
  stream.fill(values, 1);
  session.world().allreduce_async(values.span(), {.op = Op::sum}).wait_in_stream();
  if (session.world().rank() == 0) {
    std::puts("aborting");
    session.abort("a mistake");
    session.shutdown();
  }
  std::printf("saved %d\n", values.to_host().back());
}

/// Prints the file that NCCL has come from. It first loads the one in the variable PRELOADED, as PyTorch would.
void which_nccl() {
  if (const char* path = std::getenv("PRELOADED")) expect(::dlopen(path, RTLD_NOW) != nullptr, "the first NCCL");
  hvd::Session session;
  mean_rank(session);
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void*) {
        if (std::strstr(library->dlpi_name, "libnccl") != nullptr) std::puts(library->dlpi_name);
        return 0;
      },
      nullptr);
}

void mistakes() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  std::vector<float> host(4);
  Floats gpu(session, host);
  const bool is_odd = world.rank() == 1;
  world.allgather(gpu.span(), {.name = "cached"});
  const auto fails = [](const auto& call) { print_error<hvd::UsageError>(call); };
  fails([&] {
    is_odd ? world.allgather_async(std::span(host), {.name = "cached"}).wait()
           : world.allgather_async(gpu.span(), {.name = "cached"}).wait();
  });
  fails([&] { world.allreduce(is_odd ? hvd::GpuSpan(host.data(), 4, nullptr) : gpu.span()); });
  fails([&] { world.grouped_allreduce({gpu.span(), std::span(host)}); });
  fails([&] { world.allreduce(hvd::GpuSpan(gpu.data(), std::size_t{1} << 36, nullptr)); });
  std::printf("%g\n", mean_rank(session));
}

/// Without a GpuVector, which could not be made.
void first_call() {
  hvd::Session session;
  print_error<hvd::UsageError>([&] { session.world().allreduce(hvd::GpuSpan<float>(nullptr, 0, nullptr)); });
  session.world().barrier();
}

void another_gpu() {
  hvd::Session session;
  const OwnStream stream(session.gpu() + 1);
  CUdeviceptr memory = 0;
  expect(cuMemAllocAsync(&memory, 4, stream.handle) == 0, "memory");
  print_error<hvd::UsageError>(
      [&] { session.world().allreduce(hvd::GpuSpan(std::bit_cast<float*>(memory), 1, nullptr)); });
  cuMemFreeAsync(memory, stream.handle);
}

/// Rank 0 never has a GPU buffer of its own.
void uneven_data() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  for (int step = 0; step < world.rank(); ++step) {
    Floats a(session, std::vector(3, 1.0F));
    hvd::GpuVector<short> b(session, std::vector<short>(5, 1));
    world.grouped_allreduce({a.span(), b.span(), hvd::GpuSpan<float>(nullptr, 0, nullptr)},
                            {.name = "step", .op = Op::sum});
    std::printf("%g %d\n", a.to_host().back(), b.to_host().back());
  }
  world.join();
}

void many_gradients() {
  hvd::Session session;
  std::vector<Floats> gradients(200);
  std::vector<hvd::Buffer> buffers;
  buffers.reserve(gradients.size());
  for (Floats& gradient : gradients) buffers.emplace_back((gradient = Floats(session, std::vector(10, 2.0F))).span());
  session.world().grouped_allreduce(buffers);
  for (const Floats& gradient : gradients) expect(gradient.to_host() == std::vector(10, 2.0F), "an average");
  expect(session.world().allgather(gradients[0].span()).to_host() ==
             std::vector(gradients[0].size() * session.world().size(), 2.0F),
         "all");
}

/// Rank 0's buffer is freed before rank 1 submits.
void dropped_handle() {
  hvd::Session session;
  if (session.world().rank() == 0) {
    print_error<std::logic_error>([&] {
      Floats values(session, std::vector(100, 7.0F));
      const hvd::Handle pending = session.world().allreduce_async(values.span(), {.name = "dropped"});
      throw std::logic_error("unwound");
    });
  }
  session.world().barrier();
  if (session.world().rank() == 1) std::printf("%g\n", mean_rank(session, "dropped"));
  session.world().barrier();
}

void forked_child() {
  hvd::Session session;
  Floats values(session, std::vector(100, 7.0F));
  hvd::elastic::State state;
  state.track("values", values.span());
  const pid_t child = ::fork();
  if (child == 0) return print_error<hvd::UsageError>([&] { values.to_host(); });
  int status = 1;
  ::waitpid(child, &status, 0);
  std::printf("%d %g\n", status, values.to_host().back());
}

void threads() {
  hvd::Session session;
  const auto work = [&](const std::string& name) {
    for (int step = 0; step < 20; ++step) expect(mean_rank(session, name) == 0.5F, "a thread's mean");
  };
  std::future<void> other = std::async(std::launch::async, work, "other");
  work("main");
  other.get();
}

/// Goes on until "finish" appears, and prints as elastic_counter does.
void elastic_steps() {
  hvd::Session session;
  hvd::GpuVector<int> weights(session, std::vector(1000, 0));
  int steps = 0;
  bool finished = false;
  hvd::elastic::State state;
  state.track("weights", weights.span());
  state.track("steps", steps);
  state.track("finished", finished);
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    while (!finished) {
      expect(weights.to_host() == std::vector(1000, steps), "the weights are not those of the commit");
      hvd::GpuVector<int> next(session, std::vector(1000, ++steps));
      // Spoils the weights first, so that a failure leaves them half changed.
      world.allreduce(weights.span(), {.name = "spoil", .op = Op::sum});
      world.allreduce_async(next.span(), {.name = "gradient"}).wait_in_stream();
      expect(next.to_host() == std::vector(1000, steps), "an average");
      const OwnStream stream(session.gpu());
      cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(weights.data()), reinterpret_cast<CUdeviceptr>(next.data()), 4000,
                    stream.handle);
      cuStreamSynchronize(stream.handle);
      finished = std::filesystem::exists("finish");
      world.allreduce(std::span(&finished, 1), {.op = Op::max});
      state.commit();
      std::printf("commit %d size %d pid %d.gpu%d rank %d\n", steps, world.size(), ::getpid(), session.gpu(),
                  world.rank());
    }
  });
  std::printf("done %d\n", steps);
}

/// The stream is busy until "go" appears.
void timed_stream() {
  hvd::Session session;
  mean_rank(session, "gradient");
  const OwnStream stream(session.gpu());
  {
    const hvd::Section waiting(session, "kernel", {.wait_for = stream.handle});
    stream.block_until("go");
    std::puts("launched");
  }
  std::puts(std::filesystem::exists("go") ? "waited" : "went on");
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::map<std::string, void (*)()> all = {{"late_stream", late_stream},
                                                 {"mistakes", mistakes},
                                                 {"first_call", first_call},
                                                 {"another_gpu", another_gpu},
                                                 {"uneven_data", uneven_data},
                                                 {"many_gradients", many_gradients},
                                                 {"dropped_handle", dropped_handle},
                                                 {"threads", threads},
                                                 {"forked_child", forked_child},
                                                 {"elastic_steps", elastic_steps},
                                                 {"timed_stream", timed_stream},
                                                 {"stream_waits", stream_waits},
                                                 {"steady_steps", steady_steps},
                                                 {"busy_gpu", busy_gpu},
                                                 {"deep_queue", deep_queue},
                                                 {"bucket_order", bucket_order},
                                                 {"staging", staging},
                                                 {"saved_sums", saved_sums},
                                                 {"aborts_behind_a_transfer", aborts_behind_a_transfer},
                                                 {"which_nccl", which_nccl}};
  all.at(argc > 1 ? argv[1] : "")();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
