// Non-blocking reading and writing of pipes, sockets and ptys on the event loop.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "launcher/os/event_loop.hpp"

namespace hvdrun {

struct ByteBlock {
  std::string bytes;
  UniqueFd file;  ///< If open, a memory file with the same bytes, which can be spliced into pipes.
};

/// Shared, so that a message for many hosts is held once.
using SharedBytes = std::shared_ptr<const ByteBlock>;

SharedBytes share(std::string bytes);
/// For many writers: a large block is then not copied into each one's pipe.
SharedBytes share_widely(std::string bytes);

/// Bytes that wait for their turn to be written.
class ByteQueue {
 public:
  void push(SharedBytes bytes);
  bool empty() const { return blocks_.empty(); }
  std::string_view front() const { return std::string_view(blocks_.front()->bytes).substr(offset_); }
  /// As write(2) of front().
  ssize_t write_front(int fd) const;
  /// At most front().size().
  void consume(std::size_t count);

 private:
  std::deque<SharedBytes> blocks_;
  std::size_t offset_ = 0;
};

/// Delivers what arrives, block by block. The callbacks must not destroy the reader.
class FdReader : NonMovable {
 public:
  FdReader(EventLoop& loop, UniqueFd fd, std::function<void(std::string_view)> on_data, Callback on_end);

  void limit_blocks(std::size_t bytes) { block_limit_ = bytes; }
  void pause() { paused_ = true; }
  void resume();
  /// Delivers what has been written so far, even while paused. Bounded, though a writer may keep writing.
  void drain();
  std::size_t unread_bytes() const;

 private:
  void await_data();
  std::size_t read_block();

  UniqueFd fd_;
  FdWatch watch_;
  std::function<void(std::string_view)> on_data_;
  Callback on_end_;
  std::size_t block_limit_ = SIZE_MAX;
  bool paused_ = false;
  bool ended_ = false;
};

/// Queues without limit: its user provides the back-pressure. The callbacks must not destroy the writer.
class FdWriter : NonMovable {
 public:
  /// After `on_broken`, writes are dropped.
  FdWriter(EventLoop& loop, UniqueFd fd, std::function<void(std::size_t)> on_written, Callback on_broken);

  void write(SharedBytes bytes);
  bool idle() const { return queue_.empty(); }

 private:
  void fit_pipe_to(const ByteBlock& next);
  void flush();

  UniqueFd fd_;
  FdWatch watch_;
  std::function<void(std::size_t)> on_written_;
  Callback on_broken_;
  ByteQueue queue_;
  int usual_pipe_bytes_ = 0;  ///< While the pipe is larger than that.
  bool broken_ = false;
};

}  // namespace hvdrun
