#include <hvd/step.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {

Step::Step(Session& session) : session_(session) { session_.state_->membership.board().begin_step(); }

Step::~Step() { session_.state_->membership.board().end_step(std::uncaught_exceptions() <= exceptions_at_start_); }

LongPhase::LongPhase(Session& session) : session_(session) { session_.state_->membership.board().begin_long_phase(); }

LongPhase::~LongPhase() { session_.state_->membership.board().end_long_phase(); }

}  // namespace hvd
