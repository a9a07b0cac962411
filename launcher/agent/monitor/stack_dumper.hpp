#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "launcher/agent/python/stack_by_signal.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/fd_streams.hpp"
#include "launcher/wire/supervision.hpp"

namespace hvdrun {

enum class StackTool : std::uint8_t { py_spy, python_signal, eu_stack, gdb };

/// The first thread's frames, or all, in a tool's output, without addresses and arguments, which differ between equal
/// stacks.
std::vector<std::string> parse_frames(StackTool tool, std::string_view output, bool all_threads = false);

/// Takes the stacks of several processes with the best tool that the host has. Destroying it ends the tools.
class StackDumper : NonMovable {
 public:
  struct Target {
    int rank = 0;
    pid_t pid = 0;
  };

  /// The tools are looked for on the PATH of `environment`. `done` is called once, within the request's time, and must
  /// not destroy the dumper.
  StackDumper(EventLoop& loop, ChildReaper& reaper, Environment environment, const std::vector<Target>& targets,
              const wire::StackRequest& request, std::function<void(std::vector<wire::RankStack>)> done);
  ~StackDumper();

 private:
  /// More tools at once would slow down the first dumps, which matter most.
  static constexpr std::size_t kMaxParallelTools = 4;

  struct Dump {
    pid_t pid = 0;
    std::vector<StackTool> untried;
    wire::RankStack stack;
    bool is_done = false;
    std::string output;
    std::optional<FdReader> reader;
    std::optional<ChildProcess> tool;
    std::optional<StackBySignal> by_signal;
    bool awaits_signal = false;
  };

  void advance();
  void try_next_tool(Dump& dump);
  void finish();

  EventLoop& loop_;
  ChildReaper& reaper_;
  Environment environment_;
  bool all_native_frames_;
  std::function<void(std::vector<wire::RankStack>)> done_;
  Mailbox mailbox_{loop_};
  Timer limit_{loop_};
  std::list<Dump> dumps_;
};

}  // namespace hvdrun
