#include "launcher/agent/output/output_pump.hpp"

#include <algorithm>

namespace hvdrun {

void OutputWindow::add(FdReader& reader) {
  constexpr std::size_t kMinBlockBytes = 4096;
  readers_.push_back(&reader);
  for (FdReader* each : readers_) each->limit_blocks(std::max(size_ / readers_.size(), kMinBlockBytes));
}

void OutputWindow::remove(FdReader& reader) {
  std::erase(readers_, &reader);
  std::erase(paused_, &reader);
}

void OutputWindow::spend(std::size_t bytes, FdReader& reader) {
  room_ -= static_cast<std::int64_t>(bytes);
  if (room_ > 0) return;
  reader.pause();
  if (std::ranges::find(paused_, &reader) == paused_.end()) paused_.push_back(&reader);
}

void OutputWindow::credit(std::int64_t bytes) {
  room_ += bytes;
  if (room_ <= 0) return;
  for (FdReader* reader : std::exchange(paused_, {})) reader->resume();
}

OutputPump::OutputPump(const AgentContext& agent, UniqueFd fd, int rank, wire::Stream stream, OutputWindow& window)
    : agent_(agent),
      rank_(rank),
      stream_(stream),
      window_(window),
      unfinished_timer_(agent.loop),
      reader_(
          agent.loop, std::move(fd), [this](std::string_view bytes) { on_data(bytes); },
          [this] { send(cutter_.flush()); }) {
  window_.add(reader_);
}

void OutputPump::finish() {
  drain();
  reader_.pause();
  send(cutter_.flush());
}

void OutputPump::add_lines(std::string_view text) {
  drain();
  if (cutter_.holds_bytes()) on_data("\n");
  on_data(text);
  if (!text.ends_with('\n')) on_data("\n");
}

bool OutputPump::is_blocked() const {
  // A full pty shows 4095 bytes, and a full pipe more.
  constexpr std::size_t kMinWhenFull = 4000;
  return window_.is_shut() && reader_.unread_bytes() >= kMinWhenFull;
}

void OutputPump::on_data(std::string_view bytes) {
  constexpr std::chrono::milliseconds kUnfinishedLineDelay{50};
  if (stream_ == wire::Stream::err) tail_.feed(bytes);
  std::string ready = cutter_.feed(bytes);
  if (!ready.empty()) unfinished_timer_.cancel();
  send(std::move(ready));
  const bool is_terminal = stream_ == wire::Stream::out ? agent_.job.stdout_is_terminal : agent_.job.stderr_is_terminal;
  const auto may_show = [this, is_terminal] {
    return cutter_.holds_whole_line() || (is_terminal && cutter_.holds_bytes());
  };
  if (!may_show() || unfinished_timer_.pending()) return;
  unfinished_timer_.after(kUnfinishedLineDelay, [this, may_show] {
    // While paused, the rest of the line may be waiting in the pipe.
    if (may_show() && reader_.unread_bytes() == 0) send(cutter_.flush());
  });
}

void OutputPump::send(std::string bytes) {
  if (bytes.empty()) return;
  wire::Output output{rank_, stream_, std::move(bytes)};
  window_.spend(output.cost(), reader_);
  agent_.send(std::move(output));
}

}  // namespace hvdrun
