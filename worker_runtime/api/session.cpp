#include <hvd/session.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {

void detail::SessionState::rejoin(bool planned) {
  const RecordedWait waiting(progress_writer.recorder(), "a change of the ranks");
  std::unique_ptr<Membership> next = membership->rejoin(planned);
  world.group_ = &next->world();
  if (membership->has_had_sets()) former.push_back(std::move(membership));
  membership = std::move(next);
}

Session::Session() : state_(std::make_unique<detail::SessionState>()) {}

Session::~Session() {
  if (!state_->process.is_this_one()) {
    detail::leak(state_);
    return;
  }
  if (std::uncaught_exceptions() <= state_->exceptions_at_start) state_->membership->leave();
}

Communicator& Session::world() { return state_->world; }

int Session::gpu() {
  detail::RankGpu& own = detail::SessionState::of(*this).membership->gpu();
  own.get();
  return own.index();
}

Communicator& Session::add_process_set(std::vector<int> ranks) {
  detail::Group& group = detail::SessionState::of(*this).membership->add_set(std::move(ranks));
  std::unique_ptr<Communicator> set(new Communicator(group));
  const std::lock_guard lock(state_->mutex);
  return *state_->sets.emplace_back(std::move(set));
}

void Session::remove_process_set(Communicator& set) {
  detail::SessionState::of(*this).membership->remove_set(*set.group_);
}

}  // namespace hvd
