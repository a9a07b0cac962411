#include "launcher/transport/command_channel.hpp"

#include "common/files.hpp"

namespace hvdrun {
namespace {

/// Pipes, since a wrapper that opens /dev/stdin fails on a socket. They start at their default size: 64 pipes of
/// 1 MiB would use up fs.pipe-user-pages-soft.
struct StandardPipes {
  Pipe input;
  Pipe output;
  Pipe errors;
};

SpawnRequest connected_to(SpawnRequest request, const StandardPipes& pipes) {
  request.input = pipes.input.read.get();
  request.output = pipes.output.write.get();
  request.errors = pipes.errors.write.get();
  request.is_one_of_many = true;
  return request;
}

class CommandChannel : public Channel {
 public:
  CommandChannel(EventLoop& loop, ChildReaper& reaper, SpawnRequest request, Listener listener, StandardPipes pipes)
      : listener_(std::move(listener)),
        child_(reaper, connected_to(std::move(request), pipes), [this](ExitStatus status) { on_exit(status); }),
        input_(
            loop, std::move(pipes.input.write), [](std::size_t) {}, [] {}),
        output_(loop, std::move(pipes.output.read), listener_.output, [this] { on_output_end(); }),
        errors_(loop, std::move(pipes.errors.read), listener_.errors, [] {}),
        linger_timer_(loop) {}

  void write(SharedBytes bytes) override { input_.write(std::move(bytes)); }

 private:
  /// The channel lasts as long as the command or its stdout, but neither waits long for the other: a connection
  /// that ssh shares holds the pipes open, and an agent outlives its killed guardian only to clean up.
  static constexpr std::chrono::seconds kLingerTime{1};

  void on_exit(ExitStatus status) {
    status_ = status;
    output_.drain();
    if (output_ended_) return finish();
    linger_timer_.after(kLingerTime, [this] { finish(); });
  }

  void on_output_end() {
    output_ended_ = true;
    linger_timer_.after(status_ ? std::chrono::seconds(0) : kLingerTime, [this] { finish(); });
  }

  void finish() {
    linger_timer_.cancel();
    if (finished_) return;
    finished_ = true;
    errors_.drain();
    errors_.pause();
    output_.pause();
    if (status_) return listener_.exited(*status_);
    listener_.broke({"the command that starts the agent closed its output"});
  }

  Listener listener_;
  ChildProcess child_;
  FdWriter input_;
  FdReader output_;
  FdReader errors_;
  Timer linger_timer_;
  std::optional<ExitStatus> status_;
  bool output_ended_ = false;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<Channel> open_command_channel(EventLoop& loop, ChildReaper& reaper, SpawnRequest request,
                                              Channel::Listener listener) {
  return std::make_unique<CommandChannel>(loop, reaper, std::move(request), std::move(listener), StandardPipes{});
}

}  // namespace hvdrun
