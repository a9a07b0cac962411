#include "worker_runtime/backends/shared_memory/shared_memory_stage.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <climits>
#include <hvd/error.hpp>
#include <numeric>
#include <thread>
#include <utility>

namespace hvd::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kCacheLine = 64;
/// Half a page. A large buffer from malloc begins 16 bytes into a page, and on some AMD CPUs memcpy is several times
/// slower when its two sides are that close within their pages.
constexpr std::size_t kHeaderBytes = 2048;
constexpr std::size_t kMinSliceBytes = 256;
/// Up to this many bytes from all ranks together, each rank reduces everything itself, which saves a barrier.
constexpr std::size_t kWholeReductionBytes = 16384;

void and_words(void* out, const void* a, const void* b, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<std::uint64_t*>(out)[i] =
        static_cast<const std::uint64_t*>(a)[i] & static_cast<const std::uint64_t*>(b)[i];
  }
}

/// Up to `length` bytes from `offset` on, or fewer where the span ends.
template <class Byte>
std::span<Byte> window(std::span<Byte> whole, std::size_t offset, std::size_t length) {
  const std::span<Byte> rest = whole.subspan(std::min(offset, whole.size()));
  return rest.first(std::min(length, rest.size()));
}

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

struct SharedMemoryStage::Header {
  /// Arrivals at all barriers so far. It wraps round, and so does the count that a rank waits for.
  alignas(kCacheLine) std::atomic<std::uint32_t> arrivals;
  alignas(kCacheLine) std::atomic<std::uint32_t> sleepers;
  std::atomic<bool> abandoned;

  void wake_all() { ::syscall(SYS_futex, &arrivals, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0); }
};

std::unique_ptr<Segment> SharedMemoryStage::create_segment(const std::string& directory, int size,
                                                           bool oversubscribed) {
  // Where ranks share cores, a barrier costs context switches, and fewer, larger chunks are better.
  const auto ranks = static_cast<std::size_t>(size);
  const std::size_t outbox = oversubscribed ? std::size_t{1} << 20 : std::min(ranks << 15, std::size_t{1} << 20);
  for (std::size_t slice = std::max(std::bit_floor(outbox / ranks), kMinSliceBytes); slice >= kMinSliceBytes;
       slice /= 2) {
    if (auto segment = Segment::create(directory, kHeaderBytes + 2 * ranks * ranks * slice)) return segment;
  }
  return nullptr;
}

SharedMemoryStage::SharedMemoryStage(std::unique_ptr<Segment> segment, int rank, int size, bool oversubscribed,
                                     Backend& backend, Interruption& interruption)
    : segment_(std::move(segment)),
      header_(*reinterpret_cast<Header*>(segment_->bytes().data())),
      rank_(rank),
      size_(size),
      oversubscribed_(oversubscribed),
      backend_(backend),
      interruption_(interruption),
      slice_bytes_((segment_->bytes().size() - kHeaderBytes) / 2 / size / size) {}

void SharedMemoryStage::bitwise_and(std::span<std::uint64_t> words) {
  reduce_whole(std::as_writable_bytes(words), and_words, sizeof(std::uint64_t));
}

void SharedMemoryStage::allreduce(Bytes data, Reduction reduction) {
  const ReduceKernel kernel = reduce_kernel(reduction.type, reduction.op);
  if (data.size() * size_ <= kWholeReductionBytes) return reduce_whole(data, kernel, size_of(reduction.type));
  if (size_ == 2) return reduce_in_pair(data, pair_kernel(reduction.type, reduction.op), size_of(reduction.type));
  reduce_by_slices(data, kernel, size_of(reduction.type));
}

/// Every rank reduces in rank order, so all get the same bits.
void SharedMemoryStage::reduce_whole(Bytes data, ReduceKernel kernel, std::size_t width) {
  while (!data.empty()) {
    const Bytes chunk = take_front(data, std::min(data.size(), own_outbox().size()));
    copy_bytes(own_outbox(), chunk);
    swap_outboxes();
    for (int peer = 1; peer < size_; ++peer) {
      kernel(chunk.data(), peer == 1 ? outbox_of(0).data() : chunk.data(), outbox_of(peer).data(),
             chunk.size() / width);
    }
  }
}

/// A short last chunk is shared out evenly too.
Bytes SharedMemoryStage::slice_of(Bytes chunk, int rank) const {
  const std::size_t lines = (chunk.size() + kCacheLine * size_ - 1) / (kCacheLine * size_);
  return window(chunk, rank * lines * kCacheLine, lines * kCacheLine);
}

void SharedMemoryStage::reduce_in_pair(Bytes data, PairKernel kernel, std::size_t width) {
  const int peer = 1 - rank_;
  std::array<Bytes, 2> lent{};  // The peer's slices of the last two chunks, the older first.
  for (bool is_draining = false; true;) {
    const Bytes chunk = take_front(data, std::min(data.size(), 2 * own_outbox().size()));
    const Bytes returned = lent[0];
    lent = {lent[1], slice_of(chunk, peer)};
    shift_through(returned, own_outbox(), lent[1]);
    if (is_draining) return;
    is_draining = chunk.empty();
    swap_outboxes();
    const Bytes mine = slice_of(chunk, rank_);
    kernel(mine.data(), outbox(peer, swaps_ + 1).data(), mine.size() / width);
  }
}

void SharedMemoryStage::reduce_by_slices(Bytes data, ReduceKernel kernel, std::size_t width) {
  for (Bytes previous; !data.empty() || !previous.empty();) {
    const Bytes chunk = take_front(data, std::min(data.size(), own_outbox().size()));
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) copy_bytes(own_outbox().subspan(peer * slice_bytes_), slice_of(chunk, peer));
    }
    swap_outboxes();
    const Bytes mine = slice_of(chunk, rank_);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      kernel(mine.data(), mine.data(), &outbox_of(peer)[rank_ * slice_bytes_], mine.size() / width);
      const Bytes theirs = slice_of(previous, peer);
      copy_bytes(theirs, outbox_of(peer).subspan(peer * slice_bytes_, theirs.size()));
    }
    copy_bytes(own_outbox().subspan(rank_ * slice_bytes_), mine);
    previous = chunk;
  }
}

void SharedMemoryStage::broadcast(Bytes data, int root) {
  while (!data.empty()) {
    const Bytes chunk = take_front(data, std::min(data.size(), own_outbox().size()));
    if (rank_ == root) copy_bytes(own_outbox(), chunk);
    swap_outboxes();
    if (rank_ != root) copy_bytes(chunk, outbox_of(root).first(chunk.size()));
  }
}

void SharedMemoryStage::allgather(Bytes data, Sizes blocks) {
  const std::size_t step = own_outbox().size();
  const Bytes mine = data.subspan(std::reduce(blocks.begin(), blocks.begin() + rank_), blocks[rank_]);
  const std::size_t longest = *std::max_element(blocks.begin(), blocks.end());
  for (std::size_t offset = 0; offset < longest; offset += step) {
    copy_bytes(own_outbox(), window(mine, offset, step));
    swap_outboxes();
    Bytes rest = data;
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes chunk = window(take_front(rest, blocks[peer]), offset, step);
      if (peer != rank_) copy_bytes(chunk, outbox_of(peer).first(chunk.size()));
    }
  }
}

void SharedMemoryStage::alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) {
  std::uint64_t longest = *std::max_element(sent.begin(), sent.end());
  allreduce(std::as_writable_bytes(std::span(&longest, 1)), {DType::uint64, Op::max});
  const ConstBytes kept = input.subspan(std::reduce(sent.begin(), sent.begin() + rank_), sent[rank_]);
  copy_bytes(output.subspan(std::reduce(received.begin(), received.begin() + rank_)), kept);
  for (std::size_t offset = 0; offset < longest; offset += slice_bytes_) {
    ConstBytes unsent = input;
    for (int peer = 0; peer < size_; ++peer) {
      const ConstBytes chunk = window(take_front(unsent, sent[peer]), offset, slice_bytes_);
      if (peer != rank_) copy_bytes(own_outbox().subspan(peer * slice_bytes_), chunk);
    }
    swap_outboxes();
    Bytes rest = output;
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes chunk = window(take_front(rest, received[peer]), offset, slice_bytes_);
      if (peer != rank_) copy_bytes(chunk, outbox_of(peer).subspan(rank_ * slice_bytes_, chunk.size()));
    }
  }
}

void SharedMemoryStage::abandon() {
  header_.abandoned = true;
  header_.wake_all();
}

Bytes SharedMemoryStage::outbox(int rank, unsigned swap) const {
  const std::size_t bytes = slice_bytes_ * size_;
  return segment_->bytes().subspan(kHeaderBytes + (2 * static_cast<std::size_t>(rank) + swap % 2) * bytes, bytes);
}

void SharedMemoryStage::swap_outboxes() {
  ++swaps_;
  const std::uint32_t arrivals = header_.arrivals.fetch_add(1) + 1;
  if (arrivals != swaps_ * size_) return wait_for_peers();
  if (header_.sleepers > 0) header_.wake_all();
}

bool SharedMemoryStage::peers_have_arrived() const {
  return static_cast<std::int32_t>(header_.arrivals - swaps_ * size_) >= 0;
}

/// Spins while a peer is likely to be moments away, then yields, then sleeps.
void SharedMemoryStage::wait_for_peers() {
  for (int spin = 0; !oversubscribed_ && spin < 2000; ++spin) {
    if (peers_have_arrived()) return;
    relax_cpu();
  }
  // For longer than a peer is preempted for. The kernel would move it to a sleeper's core, and be slow to part them
  // again.
  const auto sleep_at = std::chrono::steady_clock::now() + (oversubscribed_ ? 100us : 8000us);
  while (std::chrono::steady_clock::now() < sleep_at) {
    if (peers_have_arrived()) return;
    std::this_thread::yield();
  }
  // The limit paces the calls of make_progress(), and covers a wake-up that falls between the checks and the sleep.
  timespec limit{0, 1'000'000};
  const Interruption::Waker waker(interruption_, [this] { header_.wake_all(); });
  ++header_.sleepers;
  for (std::uint32_t seen = header_.arrivals; !peers_have_arrived(); seen = header_.arrivals) {
    if (interruption_.raised() || header_.abandoned) break;
    ::syscall(SYS_futex, &header_.arrivals, FUTEX_WAIT, seen, &limit, nullptr, 0);
    if (!peers_have_arrived()) backend_.make_progress();
    limit.tv_nsec = std::min(limit.tv_nsec + limit.tv_nsec / 4, 50'000'000L);
  }
  --header_.sleepers;
  if (peers_have_arrived()) return;
  // That rank may only have heard a moment sooner of the one that has gone.
  interruption_.check_when_due();
  throw PeerLostError("another rank on this host has lost a peer");
}

}  // namespace hvd::detail
