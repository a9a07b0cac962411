#include <hvd/step.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {

using detail::SessionState;

Step::Step(Session& session) : session_(session) {
  if (SessionState* state = SessionState::find(session_)) state->progress_writer.begin_step();
}

Step::~Step() {
  const bool completed = !is_discarded_ && std::uncaught_exceptions() <= exceptions_at_start_;
  if (SessionState* state = SessionState::find(session_)) state->progress_writer.end_step(completed, samples_);
}

LongPhase::LongPhase(Session& session) : session_(session) {
  if (SessionState* state = SessionState::find(session_)) state->progress_writer.begin_long_phase();
}

LongPhase::~LongPhase() {
  if (SessionState* state = SessionState::find(session_)) state->progress_writer.end_long_phase();
}

}  // namespace hvd
