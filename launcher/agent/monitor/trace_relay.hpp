#pragma once

#include <map>

#include "common/memory_file.hpp"
#include "launcher/agent/context.hpp"
#include "launcher/agent/monitor/clock_map.hpp"
#include "worker_runtime/protocol/trace_page.hpp"

namespace hvdrun {

/// Holds the workers' trace pages, and passes their records on to the driver, on its clock and as its credit allows.
/// Without a timeline or a profile it does nothing.
class TraceRelay : NonMovable {
 public:
  explicit TraceRelay(const AgentContext& agent);

  /// A new page, for a new session. If that wants a timeline, the host records one from now on. Throws
  /// std::system_error.
  void open(int worker, bool wants_timeline);
  /// The same for the hook in a Python process.
  void open_for_hook(int worker, pid_t pid);
  /// The descriptor of the trace page, or -1.
  int file_of(int worker, pid_t hook = kNoHook) const;
  /// Sends the worker's remaining records, and the operations that `last` shows as unfinished.
  void close(int worker, const protocol::Progress& last = {});
  void close_for_hook(int worker, pid_t pid, const protocol::Progress& last);
  void close_all();
  /// Sends the worker's records now, and asks for a receipt.
  void flush(int worker);

  void handle(const wire::ClockCheck& check);
  void handle(const wire::TraceCredit& credit);

 private:
  static constexpr pid_t kNoHook = -1;
  /// The worker, and the process whose hook writes the page.
  using Writer = std::pair<int, pid_t>;

  struct Source {
    explicit Source(int number);

    int session;
    UniqueFd file;
    Mapping mapping;
    protocol::TraceReader reader;
    protocol::Instant opened = protocol::precise_instant();
    protocol::Instant next_tallies = 0;
    bool wants_flush = false;
  };

  void open_page(Writer writer);
  void close_page(Writer writer, const protocol::Progress& last);
  void check_clock();
  void relay();
  wire::TraceChunk take(Writer writer, Source& source, std::size_t max_spans);

  wire::Tracing tracing_;
  SendToDriver send_;
  Timer next_relay_;
  std::chrono::nanoseconds interval_{};
  Timer next_check_;
  ClockMap clock_;
  int checks_ = 0;
  int sessions_ = 0;
  std::int64_t credit_;
  std::map<Writer, Source> sources_;
};

}  // namespace hvdrun
