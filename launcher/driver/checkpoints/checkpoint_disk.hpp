#pragma once

#include "launcher/checkpoints/checkpoint_directory.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"

namespace hvdrun {

/// --checkpoint-dir as the job has found it.
struct OpenedCheckpoints {
  std::shared_ptr<CheckpointDirectory> directory;
  std::optional<Checkpoint> newest;
};

/// The directory's thread, which keeps its blocking calls off the event loop.
class CheckpointDisk : NonMovable {
 public:
  CheckpointDisk(EventLoop& loop, OpenedCheckpoints opened)
      : newest(std::move(opened.newest)), directory_(std::move(opened.directory)), mailbox_(loop) {}

  /// In the order of the calls. `work` must own what it touches; the callback that it returns runs on the loop, as
  /// does `failed` if it throws.
  void run(std::function<Callback(CheckpointDirectory&)> work, std::function<void(const std::string&)> failed) {
    thread_.enqueue(
        [directory = directory_, to_loop = mailbox_.sender(), work = std::move(work), failed = std::move(failed)] {
          try {
            to_loop.post(work(*directory));
          } catch (const std::exception& error) {
            to_loop.post([failed, why = std::string(error.what())] { failed(why); });
          }
        });
  }

  std::optional<Checkpoint> newest;

 private:
  std::shared_ptr<CheckpointDirectory> directory_;
  Mailbox mailbox_;
  SerialThread thread_;
};

}  // namespace hvdrun
