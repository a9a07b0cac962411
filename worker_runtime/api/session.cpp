#include <fmt/core.h>
#include <hvd/session.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {

void detail::SessionState::rejoin(bool planned) {
  const RecordedWait waiting(progress_writer.recorder(), "a change of the ranks");
  std::unique_ptr<Membership> next = membership->rejoin(planned);
  const std::lock_guard lock(mutex);
  world.group_ = &next->world();
  if (membership->sets().has_had_any()) former.push_back(std::move(membership));
  membership = std::move(next);
  if (has_ended) membership->abort("during a change of the ranks");
}

Communicator& detail::SessionState::keep(Group& group) {
  std::unique_ptr<Communicator> set(new Communicator(group));
  const std::lock_guard lock(mutex);
  return *sets.emplace_back(std::move(set));
}

Session::Session() : state_(std::make_unique<detail::SessionState>(std::nullopt)) {}

Session::Session(int rank, int size, std::shared_ptr<Store> store, std::chrono::duration<double> start_timeout) {
  if (rank < 0 || rank >= size) throw UsageError(fmt::format("a job of {} ranks has no rank {}", size, rank));
  if (!store) throw UsageError("a session needs a store, not a null pointer");
  const detail::StoreJob job{rank, size, std::move(store), detail::to_timeout(start_timeout.count())};
  state_ = std::make_unique<detail::SessionState>(job);
}

Session::~Session() {
  if (!state_->process.is_current()) {
    detail::leak(state_);
    return;
  }
  if (std::uncaught_exceptions() <= state_->exceptions_at_start) state_->membership->leave();
  // Callbacks may use the communicators.
  state_->membership->close();
}

void Session::shutdown() {
  detail::SessionState& state = detail::SessionState::of(*this);
  state.has_ended = true;
  state.membership->leave();
  state.membership->close();
  state.launcher_lock.reset();
  state.membership->throw_dropped_errors();
}

void Session::abort(const std::string& reason) {
  detail::SessionState& state = detail::SessionState::of(*this);
  const std::lock_guard lock(state.mutex);
  state.has_ended = true;
  state.membership->abort(reason);
}

Communicator& Session::world() { return state_->world; }

int Session::gpu() {
  detail::RankGpu& own = detail::SessionState::of(*this).membership->gpu();
  own.get();
  return own.index();
}

Communicator& Session::add_process_set(std::vector<int> ranks) {
  return state_->keep(detail::SessionState::of(*this).membership->sets().add(std::move(ranks)));
}

Communicator& Session::open_process_set(std::vector<int> ranks) {
  detail::SessionState& state = detail::SessionState::of(*this);
  if (state.has_ended) throw UsageError("the session has ended");
  return state.keep(state.membership->sets().open(std::move(ranks)));
}

void Session::close_process_set(Communicator& set) {
  detail::SessionState::of(*this).membership->sets().close(*set.group_);
}

BackendInfo Session::backend() const { return state_->membership->backend_info(); }

void Session::switch_timeline(const std::string& path, bool mark_cycles) {
  detail::SessionState::of(*this).membership->switch_timeline(path, mark_cycles);
}

void Session::allow_later_session() { detail::SessionState::of(*this).membership->keep_library(); }

int nccl_version() { return detail::built_nccl_version(); }

void Session::remove_process_set(Communicator& set) {
  detail::SessionState::of(*this).membership->sets().remove(*set.group_);
}

}  // namespace hvd
