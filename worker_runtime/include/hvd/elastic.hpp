// Training that goes on when ranks fail, leave or arrive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <hvd/balancer.hpp>
#include <hvd/communicator.hpp>
#include <hvd/export.hpp>
#include <hvd/session.hpp>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace hvd {

namespace detail {

class ElasticState;

template <class T>
inline constexpr bool kIsGpuSpan = false;
template <class T>
inline constexpr bool kIsGpuSpan<GpuSpan<T>> = true;

/// An address would mean nothing to another rank.
template <class T>
concept PlainData = std::is_trivially_copyable_v<T> && !std::is_const_v<T> && !std::is_pointer_v<T> &&
                    !std::ranges::enable_borrowed_range<T> && !kIsGpuSpan<T>;

/// A variable's bytes, where they are now.
struct TrackedBytes {
  std::function<std::span<std::byte>()> view;
  std::function<void(std::size_t bytes)> resize;  ///< Empty if the size is fixed.
  /// Empty for host memory.
  std::function<void(std::span<std::byte> to, std::span<const std::byte> from)> copy{};
  std::size_t element_bytes = 0;  ///< 0 if the size is fixed.
};

}  // namespace detail

namespace elastic {

class State;

/// Makes the tracked variables equal to rank 0's, and calls `body` with the job's ranks. When those change, it puts the
/// variables back to the newest commit, and calls `body` again. It returns once `body` has returned on every rank.
///
/// So `body` must go on from what the variables say, and let exceptions pass. Where the job cannot recover, as without
/// hvdrun's elastic or restart flags, a PeerLostError passes through. No other thread may use the session meanwhile,
/// except within a call of `body`. A session can have several runs, all with one state.
HVD_API void run(Session& session, State& state, const std::function<void(Communicator&)>& body);

/// The variables that make up a job's progress. They must outlive it. Every rank tracks the same names.
class HVD_API State {
 public:
  State();
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// Before run(). These throw UsageError for a name that is taken.
  template <detail::PlainData T>
  void track(const std::string& name, T& value) {
    track(name, std::span(std::addressof(value), 1));
  }
  /// Memory that neither moves nor changes its size, such as a tensor's.
  template <detail::PlainData T, std::size_t Extent>
  void track(const std::string& name, std::span<T, Extent> values) {
    add(name, {[values]() -> std::span<std::byte> { return std::as_writable_bytes(values); }, {}});
  }
  template <detail::PlainData T>
  void track(const std::string& name, std::vector<T>& values) {
    add_container(name, values);
  }
  /// A commit waits for its stream, and copies it to host memory.
  template <Element T>
  void track(const std::string& name, GpuSpan<T> values) {
    add_on_gpu(name, {reinterpret_cast<std::byte*>(values.data()), values.size() * sizeof(T)},
               values.stream().handle());
  }
  void track(const std::string& name, std::string& text) { add_container(name, text); }

  /// Called on every rank, in the order of registration, after the ranks have changed and before `body` goes on. Not at
  /// the job's start.
  void on_reset(std::function<void(Communicator&)> callback);

  /// Saves the variables. Within run() every rank must call it; when it returns, the commit cannot be lost while one
  /// rank's host lives. Planned changes happen here: it then does not return, and `body` is called again.
  void commit();
  /// Puts this rank's variables back to its last commit. Throws UsageError if there is none.
  void restore();
  /// Within run(), on every rank: makes the variables equal to rank 0's, and commits them.
  void sync();

 private:
  friend void run(Session& session, State& state, const std::function<void(Communicator&)>& body);

  template <class Container>
  void add_container(const std::string& name, Container& values) {
    constexpr std::size_t kElementBytes = sizeof(typename Container::value_type);
    add(name, {.view = [&values] { return std::as_writable_bytes(std::span(values.data(), values.size())); },
               .resize = [&values](std::size_t bytes) { values.resize(bytes / kElementBytes); },
               .element_bytes = kElementBytes});
  }
  void add(const std::string& name, detail::TrackedBytes bytes);
  void add_on_gpu(const std::string& name, std::span<std::byte> memory, void* stream);

  std::unique_ptr<detail::ElasticState> state_;
};

/// Deals out each sample exactly once an epoch, in a new order each epoch, however the ranks change. Track it.
/// The batches do not depend on the number of ranks.
class HVD_API Sampler {
 public:
  struct Batch {
    std::vector<std::size_t> own;  ///< This rank's samples; none if the batch has fewer than there are ranks.
    std::size_t total = 0;         ///< Of all ranks together. The last of an epoch can be short.
  };

  /// Throws UsageError if there are no samples.
  explicit Sampler(std::size_t samples, std::uint64_t seed = 0);

  /// Moves on by one batch, and after an epoch's last to the next epoch. Every rank makes the same call.
  Batch next_batch(const Communicator& ranks, std::size_t batch_size);
  /// The same batch, in shares that the balancer has chosen.
  Batch next_batch(BatchBalancer& balancer, std::size_t batch_size);

  /// From 0.
  std::size_t epoch() const { return epoch_; }
  /// The samples of this epoch that have been dealt out.
  std::size_t position() const { return position_; }

 private:
  std::size_t size_of_next(std::size_t batch_size) const;
  void move_on(std::size_t dealt);

  std::size_t samples_;
  std::uint64_t seed_;
  std::size_t epoch_ = 0;
  std::size_t position_ = 0;
};

}  // namespace elastic
}  // namespace hvd
