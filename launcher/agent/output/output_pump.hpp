#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "launcher/agent/output/line_cutter.hpp"
#include "launcher/os/fd_streams.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

using SendToDriver = std::function<void(const wire::ToDriver&)>;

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

/// Sends one stream of one rank to the driver, in whole lines.
class OutputPump : NonMovable {
 public:
  /// With `show_unfinished`, an unfinished line follows after a short delay. The window must outlive the pump.
  OutputPump(EventLoop& loop, UniqueFd fd, int rank, wire::Stream stream, bool show_unfinished, OutputWindow& window,
             SendToDriver send_to_driver);

  ~OutputPump() { window_.remove(reader_); }

  void set_rank(int rank) { rank_ = rank; }
  /// Sends the whole lines that have been written so far, whatever the window says.
  void drain() { reader_.drain(); }
  /// And the unfinished one.
  void finish();
  /// Sends a text from elsewhere as whole lines of this stream, after what has been written so far.
  void add_lines(std::string_view text);
  /// The rank may be stuck in a write, because the user is behind with its output.
  bool is_blocked() const;
  std::string last_lines() const { return tail_.last_lines(); }

 private:
  void on_data(std::string_view bytes);
  void send(std::string bytes);

  int rank_;
  wire::Stream stream_;
  bool show_unfinished_;
  OutputWindow& window_;
  SendToDriver send_;
  LineCutter cutter_;
  StreamTail tail_;
  Timer unfinished_timer_;
  FdReader reader_;
};

}  // namespace hvdrun
