#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "launcher/agent/context.hpp"
#include "launcher/agent/output/line_cutter.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// The back-pressure on one stream, stdout or stderr, of all this host's ranks. When the driver has not yet written
/// a window's worth, their pipes are no longer read. So the connection itself never fills, and control messages pass.
class OutputWindow : NonMovable {
 public:
  explicit OutputWindow(std::int64_t bytes) : size_(bytes), room_(bytes) {}

  /// Each reader may read once more when the window has shut, so their blocks are kept to about a window together.
  void add(FdReader& reader);
  void remove(FdReader& reader);

  /// Pauses the reader if the room is used up.
  void spend(std::size_t bytes, FdReader& reader);
  void credit(std::int64_t bytes);
  bool is_shut() const { return room_ <= 0; }

 private:
  std::size_t size_;
  std::int64_t room_;
  std::vector<FdReader*> readers_;
  std::deque<FdReader*> paused_;
};

struct OutputWindows {
  explicit OutputWindows(std::int64_t bytes) : out(bytes), err(bytes) {}

  OutputWindow& of(wire::Stream stream) { return stream == wire::Stream::out ? out : err; }
  /// Negative to narrow them again.
  void widen(std::int64_t bytes) {
    out.credit(bytes);
    err.credit(bytes);
  }

  OutputWindow out;
  OutputWindow err;
};

/// Sends one stream of one rank to the driver, in whole lines.
class OutputPump : NonMovable {
 public:
  /// If the user's stream is a terminal, an unfinished line follows after a short delay. The window must outlive the
  /// pump.
  OutputPump(const AgentContext& agent, UniqueFd fd, int rank, wire::Stream stream, OutputWindow& window);
  ~OutputPump() { window_.remove(reader_); }

  void set_rank(int rank) { rank_ = rank; }
  /// Sends the whole lines that have been written so far, whatever the window says.
  void drain() { reader_.drain(); }
  /// Like drain(), but also sends an unfinished line, and stops reading.
  void finish();
  /// Sends a text from elsewhere as whole lines of this stream, after what has been written so far.
  void add_lines(std::string_view text);
  /// The rank may be blocked in a write, because the user reads its output too slowly.
  bool is_blocked() const;
  std::string last_lines() const { return tail_.last_lines(); }

 private:
  void on_data(std::string_view bytes);
  void send(std::string bytes);

  const AgentContext& agent_;
  int rank_;
  wire::Stream stream_;
  OutputWindow& window_;
  LineCutter cutter_;
  StreamTail tail_;
  Timer unfinished_timer_;
  FdReader reader_;
};

}  // namespace hvdrun
