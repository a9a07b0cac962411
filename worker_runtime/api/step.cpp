#include <hvd/step.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {
namespace {

detail::ProgressBoard& board_of(Session& session) { return detail::SessionState::of(session).board; }

}  // namespace

Step::Step(Session& session) : session_(session) { board_of(session_).begin_step(); }

Step::~Step() { board_of(session_).end_step(std::uncaught_exceptions() <= exceptions_at_start_, samples_); }

LongPhase::LongPhase(Session& session) : session_(session) { board_of(session_).begin_long_phase(); }

LongPhase::~LongPhase() { board_of(session_).end_long_phase(); }

}  // namespace hvd
