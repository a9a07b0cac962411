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

#include "worker_runtime/kernels/wire_format.hpp"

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
/// Where a barrier costs only as much as moving a few cache lines.
constexpr std::size_t kWholePairBytes = 4096;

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
  std::atomic<std::uint32_t> sleepers;
  std::atomic<std::uint32_t> wakeups;
  std::atomic<bool> abandoned;

  void wake_all() {
    ++wakeups;
    ::syscall(SYS_futex, &wakeups, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }
};

/// Each rank has two, which take turns as its outboxes do. They follow the outboxes.
struct SharedMemoryStage::Arrival {
  alignas(kCacheLine) std::atomic<std::uint32_t> swap;
  std::atomic<std::uint32_t> promised_swap;
  std::int64_t attached_bytes;  ///< In the outbox; -1 for no attachment.
  std::array<std::uint64_t, 6> words;
};

std::unique_ptr<Segment> SharedMemoryStage::create_segment(const std::string& directory, int size,
                                                           bool oversubscribed) {
  // Where ranks share cores, a barrier costs context switches, and fewer, larger chunks are better.
  const auto ranks = static_cast<std::size_t>(size);
  const std::size_t outbox = oversubscribed ? std::size_t{1} << 20 : std::min(ranks << 15, std::size_t{1} << 20);
  for (std::size_t slice = std::max(std::bit_floor(outbox / ranks), kMinSliceBytes); slice >= kMinSliceBytes;
       slice /= 2) {
    if (auto segment = Segment::create(directory, kHeaderBytes + 2 * ranks * (ranks * slice + sizeof(Arrival))))
      return segment;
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
      slice_bytes_(((segment_->bytes().size() - kHeaderBytes) / 2 / size - sizeof(Arrival)) / size),
      rows_(size) {}

template <class Combine>
void SharedMemoryStage::reduce(Bytes data, const Combine& combine) {
  const bool is_spinning_pair = size_ == 2 && !oversubscribed_;
  if (data.size() * size_ <= (is_spinning_pair ? kWholePairBytes : kWholeReductionBytes))
    return reduce_whole(data, combine);
  if (size_ == 2) return reduce_in_pair(data, combine);
  reduce_by_slices(data, combine);
}

/// Every rank reduces in rank order, so all get the same bits.
template <class Combine>
void SharedMemoryStage::reduce_whole(Bytes data, const Combine& combine) {
  while (!data.empty()) {
    const Bytes chunk = take_front(data, std::min(data.size(), own_outbox().size()));
    copy_bytes(own_outbox(), chunk);
    swap_outboxes();
    for (int peer = 0; peer < size_; ++peer) rows_[peer] = outbox_of(peer).first(chunk.size());
    combine(chunk, nullptr);
  }
}

template <class Combine>
void SharedMemoryStage::reduce_in_pair(Bytes data, const Combine& combine) {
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
    const Bytes theirs = outbox(peer, swaps_ + 1).first(mine.size());
    rows_[0] = mine;
    rows_[1] = theirs;
    combine(mine, theirs.data());
  }
}

template <class Combine>
void SharedMemoryStage::reduce_by_slices(Bytes data, const Combine& combine) {
  for (Bytes previous; !data.empty() || !previous.empty();) {
    const Bytes chunk = take_front(data, std::min(data.size(), own_outbox().size()));
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) copy_bytes(own_outbox().subspan(peer * slice_bytes_), slice_of(chunk, peer));
    }
    swap_outboxes();
    const Bytes mine = slice_of(chunk, rank_);
    rows_ = {mine};
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      rows_.push_back(outbox_of(peer).subspan(rank_ * slice_bytes_, mine.size()));
      const Bytes theirs = slice_of(previous, peer);
      copy_bytes(theirs, outbox_of(peer).subspan(peer * slice_bytes_, theirs.size()));
    }
    combine(mine, nullptr);
    copy_bytes(own_outbox().subspan(rank_ * slice_bytes_), mine);
    previous = chunk;
  }
}

/// A short last chunk is shared out evenly too.
Bytes SharedMemoryStage::slice_of(Bytes chunk, int rank) const {
  const std::size_t lines = (chunk.size() + kCacheLine * size_ - 1) / (kCacheLine * size_);
  return window(chunk, rank * lines * kCacheLine, lines * kCacheLine);
}

void SharedMemoryStage::fold_rows(Bytes out, ReduceKernel kernel, std::size_t width) const {
  for (int next = 1; next < size_; ++next)
    kernel(out.data(), next == 1 ? rows_[0].data() : out.data(), rows_[next].data(), out.size() / width);
}

void SharedMemoryStage::bitwise_and(std::span<std::uint64_t> words) {
  auto& own = arrival(rank_, swaps_ + 1).words;
  if (words.size() > own.size()) {
    return reduce_whole(std::as_writable_bytes(words),
                        [this](Bytes out, std::byte* /*copy*/) { fold_rows(out, and_words, sizeof(std::uint64_t)); });
  }
  std::ranges::copy(words, own.begin());
  swap_outboxes();
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) and_words(words.data(), words.data(), arrival(peer, swaps_).words.data(), words.size());
  }
}

bool SharedMemoryStage::takes_attachments(const Segment& segment, int size) {
  return (segment.bytes().size() - kHeaderBytes) / 2 / size - sizeof(Arrival) >= kMaxAttachedBytes;
}

void SharedMemoryStage::bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) {
  if (words.size() > arrival(rank_, 0).words.size()) {
    // Only where all have one is it worth a second barrier.
    wide_words_.assign(words.begin(), words.end());
    wide_words_.push_back(own ? 1 : 0);
    bitwise_and(wide_words_);
    std::copy_n(wide_words_.begin(), words.size(), words.begin());
    if (wide_words_.back() == 0) return all.clear();
    words = {};
  }
  if (own) copy_bytes(own_outbox(), *own);
  arrival(rank_, swaps_ + 1).attached_bytes = own ? std::ssize(*own) : -1;
  bitwise_and(words);
  all.clear();
  for (int peer = 0; peer < size_; ++peer) {
    const std::int64_t bytes = arrival(peer, swaps_).attached_bytes;
    if (bytes < 0) return all.clear();
    all.push_back(outbox_of(peer).first(bytes));
  }
}

void SharedMemoryStage::allreduce(Bytes data, Reduction reduction) {
  const std::size_t width = size_of(reduction.type);
  const ReduceKernel kernel = reduce_kernel(reduction.type, reduction.op);
  const PairKernel to_both = pair_kernel(reduction.type, reduction.op);
  reduce(data, [&](Bytes out, std::byte* copy) {
    if (copy == nullptr) return fold_rows(out, kernel, width);
    to_both(out.data(), copy, out.size() / width);
  });
}

void SharedMemoryStage::average(Bytes data, DType type, double factor) {
  reduce(data, [&](Bytes out, std::byte* copy) {
    const std::size_t done = average_while_finite(out, copy, rows_, type, factor);
    if (done == out.size()) return;
    for (ConstBytes& row : rows_) row = row.subspan(done);
    average_rows(out.subspan(done), type, rows_, type, factor);
    if (copy != nullptr) copy_bytes({copy + done, out.size() - done}, out.subspan(done));
  });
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

SharedMemoryStage::Arrival& SharedMemoryStage::arrival(int rank, unsigned swap) const {
  auto* const end = reinterpret_cast<Arrival*>(std::to_address(segment_->bytes().end()));
  return *(end - 2 * std::ptrdiff_t{size_ - rank} + swap % 2);
}

void SharedMemoryStage::swap_outboxes() {
  ++swaps_;
  arrival(rank_, swaps_).swap = swaps_;
  if (!peers_have_arrived()) return wait_for_peers();
  if (header_.sleepers > 0) header_.wake_all();
}

bool SharedMemoryStage::peers_have_arrived() const {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && arrival(peer, swaps_).swap != swaps_) return false;
  }
  return true;
}

/// Spins while a peer is likely to be moments away, and then yields.
template <class Condition>
bool SharedMemoryStage::spin_until(const Condition& holds, std::chrono::microseconds limit) const {
  for (int spin = 0; !oversubscribed_ && spin < 2000; ++spin) {
    if (holds()) return true;
    relax_cpu();
  }
  const auto end = std::chrono::steady_clock::now() + (oversubscribed_ ? 100us : limit);
  while (std::chrono::steady_clock::now() < end) {
    if (holds()) return true;
    std::this_thread::yield();
  }
  return false;
}

bool SharedMemoryStage::meet_peers() {
  const unsigned next = swaps_ + 1;
  arrival(rank_, next).promised_swap.store(next, std::memory_order_release);
  const auto are_all_coming = [&] {
    for (int peer = 0; peer < size_; ++peer) {
      if (arrival(peer, next).promised_swap != next && arrival(peer, next).swap != next) return false;
    }
    return true;
  };
  return spin_until(are_all_coming, 1ms);
}

void SharedMemoryStage::wait_for_peers() {
  // For longer than a peer is preempted for. The kernel would move it to a sleeper's core, and be slow to part them
  // again.
  if (spin_until([this] { return peers_have_arrived(); }, 8ms)) return;
  // The limit paces the calls of make_progress().
  timespec limit{0, 1'000'000};
  const Interruption::Waker waker(interruption_, [this] { header_.wake_all(); });
  ++header_.sleepers;
  for (std::uint32_t seen = header_.wakeups; !peers_have_arrived(); seen = header_.wakeups) {
    if (interruption_.raised() || header_.abandoned) break;
    ::syscall(SYS_futex, &header_.wakeups, FUTEX_WAIT, seen, &limit, nullptr, 0);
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
