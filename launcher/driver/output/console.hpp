#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cli/settings.hpp"
#include "launcher/driver/output/line_labeller.hpp"
#include "launcher/os/event_loop.hpp"
#include "launcher/os/serial_thread.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Puts "hvdrun: " before each line.
std::string log_lines(std::string_view text);

/// Everything that the driver writes while the loop runs: stdout, stderr and the ranks' files.
/// Threads do the writing, because these descriptors are shared with other programs and must stay blocking.
class Console : NonMovable {
 public:
  using Sink = std::function<void(wire::Stream, std::string_view)>;

  /// Creates the ranks' files, or throws UsageError. `on_failure` is called for the first write that fails.
  Console(EventLoop& loop, OutputSettings settings, int ranks, std::function<void(JobOutcome)> on_failure);

  /// Before any output. The sink gets what is meant for stdout and stderr, on the writers' threads.
  void copy_to(const Sink& sink);
  /// Before the output of a generation. The first call moves an earlier job's files aside.
  void begin_ranks(int ranks);

  /// `written` is called once the bytes have left every buffer.
  void show(wire::Output output, Callback written);
  void log(
      std::string_view text, Callback written = [] {});
  void print(std::string text);
  /// Other work on files, which runs on their thread and which flush() waits for. It must own what it touches.
  void enqueue_file_work(Callback work) { file_writer_.enqueue(std::move(work)); }

  /// Ends the unfinished lines, and calls back when all so far is written.
  void flush(Callback flushed);

 private:
  struct File {
    std::string name;
    int fd = -1;
    std::string path;  ///< Of a rank's file.
    UniqueFd owner;
    std::function<void(std::string_view)> copy;
    bool broken = false;  ///< Belongs to the thread that writes the file.
  };
  struct Destination {
    std::shared_ptr<File> file;
    SerialThread* writer = nullptr;
    /// Belongs to the writer's thread.
    std::shared_ptr<LineLabeller> lines = std::make_shared<LineLabeller>();
  };
  /// Posts a callback to the loop when its last copy is dropped.
  using Completion = std::shared_ptr<void>;

  void add_files(int rank);
  /// Returns the problem, if there is one. It blocks.
  static std::string open(File& file);
  Completion on_completion(Callback callback) const;
  /// `compose` runs on the writer's thread just before the write, so that labels take no room in the queue.
  void write(const Destination& destination, std::function<std::string(LineLabeller&)> compose,
             const Completion& completion);
  void report_failure(JobOutcome outcome);

  OutputSettings settings_;
  std::function<void(JobOutcome)> on_failure_;
  Mailbox mailbox_;
  std::size_t rank_digits_;
  std::size_t files_begun_ = 0;
  SerialThread out_writer_;
  SerialThread err_writer_;
  SerialThread file_writer_;
  std::array<Destination, 2> standard_;  ///< By stream.
  Destination messages_;                 ///< hvdrun's own. In a detached job, only these reach stderr.
  std::vector<Destination> files_;       ///< By rank, then by stream.
};

}  // namespace hvdrun
