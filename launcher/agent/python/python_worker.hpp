#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/memory_file.hpp"
#include "launcher/agent/python/hook_messages.hpp"
#include "launcher/agent/python/python_stack.hpp"
#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/progress_page.hpp"

namespace hvdrun {

/// What the hook in one Python process shows: its progress page, its stack, and the exception that ended it.
class PythonWorker : NonMovable {
 public:
  /// `directory` is the one in which the rank was started. Throws std::system_error.
  PythonWorker(pid_t pid, std::string directory);

  pid_t pid() const { return pid_; }
  const UniqueFd& page_file() const { return page_file_; }
  const UniqueFd& dump_file() const { return dump_file_; }

  void on(const hook::SamplerStarted& sampler) { sampler_ = sampler; }
  void on(const hook::Joining& /*joining*/) { has_joined_ = true; }
  void on(const wire::RecordedError& error) { error_ = error; }
  void disconnect() { disconnected_at_ = protocol::precise_instant(); }

  bool is_connected() const { return !disconnected_at_; }
  bool has_joined() const { return has_joined_; }
  protocol::Progress progress(bool has_ended = false) const { return protocol::read_progress(page(), has_ended); }

  /// If the GIL keeps the hook from taking samples, has faulthandler dump the stack, which takes a moment.
  void refresh_stack() const;
  PythonStack stack() const;
  wire::PythonPosition position() const;

  /// Empty if the rank, whose own process is `rank_pid`, has gone on to other work since.
  wire::RecordedError error(pid_t rank_pid) const;

 private:
  const protocol::ProgressPage& page() const { return page_.as<protocol::ProgressPage>(); }
  /// Empty unless it is newer than the last sample.
  std::string dump() const;

  pid_t pid_;
  std::string directory_;
  UniqueFd page_file_ = create_memory_file("hvd-progress", sizeof(protocol::ProgressPage));
  Mapping page_{page_file_.get(), sizeof(protocol::ProgressPage)};
  UniqueFd dump_file_;
  std::optional<hook::SamplerStarted> sampler_;
  bool has_joined_ = false;
  wire::RecordedError error_;
  std::optional<protocol::Instant> disconnected_at_;
};

}  // namespace hvdrun
