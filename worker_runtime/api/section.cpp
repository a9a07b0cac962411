#include <hvd/section.hpp>

#include "worker_runtime/api/session_state.hpp"

namespace hvd {

Section::Section(Session& session, std::string_view name, const SectionOptions& options)
    : session_(session), options_(options) {
  detail::SessionState* state = detail::SessionState::find(session_);
  detail::Recorder* recorder = state != nullptr ? state->progress_writer.recorder() : nullptr;
  if (recorder == nullptr) return;
  name_ = recorder->name(options_.reading ? protocol::SpanRole::reading : protocol::SpanRole::section, "", name);
  if (options_.wait_for) {
    gpu_ = state->membership->gpu().get();
    gpu_->drain(options_.wait_for->handle());
  }
  began_ = recorder->begin_section(name_, options_.reading);
}

Section::~Section() {
  if (began_ == 0) return;
  detail::SessionState* state = detail::SessionState::find(session_);
  if (state == nullptr) return;
  if (options_.wait_for) gpu_->drain(options_.wait_for->handle());
  state->progress_writer.recorder()->end_section(name_, began_, options_.reading);
}

}  // namespace hvd
