#include "worker_runtime/backends/shared_memory/shared_memory_stage.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "worker_runtime/kernels/wire_format.hpp"

namespace hvd::detail {
namespace {

/// Half a page. A large buffer from malloc begins 16 bytes into a page, and on some AMD CPUs memcpy is several times
/// slower when its two sides are that close within their pages.
constexpr std::size_t kOutboxOffset = 2048;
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

/// Two outboxes, and in a pair one for attachments. The barrier follows those of all ranks.
std::size_t boxes_for_each_rank(int size) { return size == 2 ? 3 : 2; }

std::size_t outbox_bytes(const Segment& segment, int size) {
  return (segment.bytes().size() - kOutboxOffset - SharedBarrier::bytes_for(size)) / boxes_for_each_rank(size) / size;
}

}  // namespace

std::unique_ptr<Segment> SharedMemoryStage::create_segment(const std::string& directory, int size,
                                                           bool oversubscribed) {
  // Where ranks share cores, a barrier costs context switches, and fewer, larger chunks are better.
  const auto ranks = static_cast<std::size_t>(size);
  const std::size_t outbox = oversubscribed ? std::size_t{1} << 20 : std::min(ranks << 15, std::size_t{1} << 20);
  for (std::size_t slice = std::max(std::bit_floor(outbox / ranks), kMinSliceBytes); slice >= kMinSliceBytes;
       slice /= 2) {
    const std::size_t boxes = boxes_for_each_rank(size) * ranks * ranks * slice;
    if (auto segment = Segment::create(directory, kOutboxOffset + boxes + SharedBarrier::bytes_for(size)))
      return segment;
  }
  return nullptr;
}

SharedMemoryStage::SharedMemoryStage(std::unique_ptr<Segment> segment, int rank, int size, bool oversubscribed,
                                     Backend& backend, Interruption& interruption)
    : segment_(std::move(segment)),
      barrier_(segment_->bytes().last(SharedBarrier::bytes_for(size)), rank, size, oversubscribed, backend,
               interruption),
      rank_(rank),
      size_(size),
      oversubscribed_(oversubscribed),
      slice_bytes_(outbox_bytes(*segment_, size) / size),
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
    const Bytes theirs = outbox_of(peer).first(mine.size());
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
      rows_.emplace_back(outbox_of(peer).subspan(rank_ * slice_bytes_, mine.size()));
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
  auto& own = barrier_.own_note().words;
  if (words.size() > own.size()) {
    return reduce_whole(std::as_writable_bytes(words),
                        [this](Bytes out, std::byte* /*copy*/) { fold_rows(out, and_words, sizeof(std::uint64_t)); });
  }
  std::ranges::copy(words, own.begin());
  swap_outboxes();
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) and_words(words.data(), words.data(), barrier_.note_of(peer).words.data(), words.size());
  }
}

bool SharedMemoryStage::takes_attachments(const Segment& segment, int size) {
  return outbox_bytes(segment, size) >= kMaxAttachedBytes;
}

void SharedMemoryStage::bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) {
  if (words.size() > barrier_.own_note().words.size()) {
    // Only where all have one is it worth a second barrier.
    wide_words_.assign(words.begin(), words.end());
    wide_words_.push_back(own ? 1 : 0);
    bitwise_and(wide_words_);
    std::copy_n(wide_words_.begin(), words.size(), words.begin());
    if (wide_words_.back() == 0) return all.clear();
    words = {};
  }
  if (own) copy_bytes(size_ == 2 ? attachment_box() : own_outbox(), *own);
  barrier_.own_note().number = own ? std::ssize(*own) : -1;
  bitwise_and(words);
  all.clear();
  if (!own) return;
  // The lines that this rank has written are now in its peers' caches, so it reads none of them back.
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && barrier_.note_of(peer).number < 0) return;
  }
  ++attachment_swaps_;
  all.assign(size_, *own);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    all[peer] = (size_ == 2 ? attachment_box() : outbox_of(peer)).first(barrier_.note_of(peer).number);
    // They travel while the caller finds out what has been agreed.
    for (std::size_t at = 0; at < all[peer].size(); at += kCacheLine) __builtin_prefetch(&all[peer][at]);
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
  allgather(data.subspan(std::reduce(blocks.begin(), blocks.begin() + rank_), blocks[rank_]), data, blocks);
}

void SharedMemoryStage::allgather(ConstBytes own, Bytes data, Sizes blocks) {
  cut_into(incoming_, data, blocks);
  outgoing_.assign(size_, own);
  if (size_ == 2) return exchange();
  const std::size_t step = own_outbox().size();
  const std::size_t longest = std::ranges::max(blocks);
  for (std::size_t offset = 0; offset < longest; offset += step) {
    copy_bytes(own_outbox(), window(own, offset, step));
    keep_own_part(offset, step);
    swap_outboxes();
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes chunk = window(incoming_[peer], offset, step);
      if (peer != rank_) copy_bytes(chunk, outbox_of(peer).first(chunk.size()));
    }
  }
}

void SharedMemoryStage::alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) {
  cut_into(outgoing_, input, sent);
  cut_into(incoming_, output, received);
  exchange();
}

/// Each two ranks pass the two slices back and forth that they have for each other.
void SharedMemoryStage::exchange() {
  const unsigned first_swap = barrier_.count();
  const std::size_t step = size_ == 2 ? own_outbox().size() : slice_bytes_;
  const auto slice = [&](int owner, int peer) {
    return outbox(owner, first_swap).subspan(size_ == 2 ? 0 : peer * step, step);
  };
  std::int64_t longest = 0;
  for (std::size_t turn = 0; true; ++turn) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      longest = std::max(longest, turn == 1 ? barrier_.note_of(peer).number : std::ssize(outgoing_[peer]));
      shift_through(turn == 0 ? Bytes() : window(incoming_[peer], (turn - 1) * step, step),
                    turn % 2 == 0 ? slice(rank_, peer) : slice(peer, rank_),
                    window(outgoing_[peer], turn * step, step));
    }
    const bool is_last = turn > 0 && std::cmp_greater_equal(turn * step, longest);
    keep_own_part(turn * step, is_last ? SIZE_MAX : step);
    // The next collective must not begin in the outboxes that are still being read.
    if (is_last && turn % 2 == 1) return;
    barrier_.own_note().number = longest;
    swap_outboxes();
    if (is_last) return;
  }
}

/// Chunk by chunk, an allgather's input is still in the cache.
void SharedMemoryStage::keep_own_part(std::size_t offset, std::size_t length) {
  copy_bytes(window(incoming_[rank_], offset, length), window(outgoing_[rank_], offset, length));
}

Bytes SharedMemoryStage::box(std::size_t index) const {
  const std::size_t bytes = slice_bytes_ * size_;
  return segment_->bytes().subspan(kOutboxOffset + index * bytes, bytes);
}

}  // namespace hvd::detail
