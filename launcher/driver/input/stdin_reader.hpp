#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "launcher/driver/input/stdin_source.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"

namespace hvdrun {

/// Passes the driver's stdin to a rank, no faster than the rank takes it, and to a restarted rank again from the start.
class StdinReader : NonMovable {
 public:
  struct Listener {
    std::function<void(std::string bytes)> input;  ///< Gets no bytes at the end.
    std::function<void(const std::string& why)> failed;
  };

  /// Only with `may_replay` can start() be called more than once.
  StdinReader(EventLoop& loop, bool may_replay, Listener listener);

  /// For a new rank, from the first byte.
  void start();
  /// The rank has taken that many bytes.
  void credit(std::size_t bytes);

 private:
  void request_block();
  void on_new_block(std::string block);
  void deliver(std::string block);
  /// Runs `read` on the thread, and then `done` with its result on the loop.
  void read_on(SerialThread& thread, std::function<std::string()> read, std::function<void(std::string)> done);

  Listener listener_;
  Mailbox mailbox_;
  std::shared_ptr<StdinSource> source_;
  std::uint64_t bytes_read_ = 0;
  bool is_reading_ = false;
  bool has_ended_ = false;
  /// A read of new input can block for ever, so a replay has a thread of its own.
  SerialThread reading_thread_;
  SerialThread replay_thread_;

  /// The progress of the rank that is reading now.
  struct Delivery {
    int number = 0;
    std::uint64_t sent = 0;
    std::size_t unconfirmed = 0;
    bool is_replaying = false;
    bool has_sent_end = false;
  } delivery_;
};

}  // namespace hvdrun
