#include "launcher/agent/monitor/stack_dumper.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxToolOutput = std::size_t{1} << 20;
constexpr std::size_t kMaxFrames = 100;
constexpr std::size_t kMaxFrameBytes = 200;

std::vector<std::string> stack_command(StackTool tool, pid_t pid, bool all_threads) {
  const std::string id = std::to_string(pid);
  if (tool == StackTool::py_spy) return {"py-spy", "dump", "--nonblocking", "--pid", id};
  if (tool == StackTool::eu_stack) return {"eu-stack", all_threads ? "-n100" : "-1", "-p", id};
  return {"gdb",
          "-nx",
          "-batch",
          "-iex",
          "set auto-load off",
          "-iex",
          "set print frame-arguments presence",
          "-p",
          id,
          "-ex",
          all_threads ? "thread apply all bt 100" : "bt 100"};
}

/// The preferred tool comes last.
std::vector<StackTool> tools_for(pid_t pid, bool only_native) {
  std::vector<StackTool> tools = {StackTool::gdb, StackTool::eu_stack};
  std::error_code ignored;
  const std::string program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), ignored).filename();
  if (program.starts_with("python") && !only_native)
    tools.insert(tools.end(), {StackTool::python_signal, StackTool::py_spy});
  return tools;
}

/// "#3  0x00007f in name (arguments) at file", where gdb may leave the address out and eu-stack has no "in".
std::string_view native_function(StackTool tool, std::string_view line) {
  const auto skip_word = [&] { line = trim(line.substr(std::min(line.find(' '), line.size()))); };
  skip_word();
  if (line.starts_with("0x")) skip_word();
  if (tool == StackTool::gdb) {
    if (line.starts_with("in ")) skip_word();
    line = line.substr(0, line.rfind(line.find(" (...)") != std::string_view::npos ? " (...)" : " ()"));
  }
  return line.empty() ? "??" : line;
}

}  // namespace

std::vector<std::string> parse_frames(StackTool tool, std::string_view output, bool all_threads) {
  std::vector<std::string> frames;
  if (tool == StackTool::py_spy) {
    const std::size_t main = output.find("\"MainThread\"");
    output.remove_prefix(std::min(main != std::string_view::npos ? main : output.find("\nThread "), output.size()));
  }
  for (const std::string_view line : split(output, '\n')) {
    const bool is_frame = line.starts_with(tool == StackTool::py_spy ? "    " : "#");
    if (all_threads ? frames.size() == kMaxFrames * kMaxFrames
                    : frames.size() == kMaxFrames || (!is_frame && !frames.empty()))
      break;
    if (!is_frame) continue;
    frames.emplace_back(
        (tool == StackTool::py_spy ? trim(line) : native_function(tool, line)).substr(0, kMaxFrameBytes));
  }
  return frames;
}

StackDumper::StackDumper(EventLoop& loop, ChildReaper& reaper, Environment environment,
                         const std::vector<Target>& targets, const wire::StackRequest& request,
                         std::function<void(std::vector<wire::RankStack>)> done)
    : loop_(loop),
      reaper_(reaper),
      environment_(std::move(environment)),
      all_native_frames_(request.kind == wire::StackKind::all_native),
      done_(std::move(done)) {
  // The tools would fetch symbols over the network, and a preloaded library is meant for the workers.
  for (const char* name : {"DEBUGINFOD_URLS", "LD_PRELOAD", "PYTHONHOME"}) environment_.erase(name);
  for (const Target& target : targets) {
    Dump& dump = dumps_.emplace_back();
    dump.pid = target.pid;
    dump.untried = tools_for(target.pid, all_native_frames_);
    dump.stack = {target.rank, {}, "none of eu-stack (elfutils), gdb and py-spy is on the PATH"};
  }
  limit_.after(to_clock_duration(request.seconds), [this] { finish(); });
  mailbox_.post([this] { advance(); });
}

StackDumper::~StackDumper() {
  done_ = {};
  finish();
}

void StackDumper::advance() {
  std::size_t running = 0;
  for (Dump& dump : dumps_) {
    if (dump.tool && !dump.tool->running()) dump.tool.reset();
    while (done_ && !dump.is_done && !dump.tool && !dump.awaits_signal && running < kMaxParallelTools)
      try_next_tool(dump);
    if (dump.tool) ++running;
  }
  if (running == 0 && std::ranges::none_of(dumps_, &Dump::awaits_signal)) finish();
}

void StackDumper::try_next_tool(Dump& dump) {
  dump.is_done = dump.untried.empty();
  if (dump.is_done) return;
  const StackTool tool = dump.untried.back();
  dump.untried.pop_back();
  if (tool == StackTool::python_signal) {
    dump.awaits_signal = true;
    dump.by_signal.emplace(loop_, dump.pid, [this, &dump](std::vector<std::string> frames) {
      dump.awaits_signal = false;
      dump.is_done = !frames.empty();
      dump.stack.frames = std::move(frames);
      advance();
    });
    return;
  }
  try {
    Pipe pipe;
    const SpawnRequest request{.command = stack_command(tool, dump.pid, all_native_frames_),
                               .environment = environment_,
                               .output = pipe.write.get(),
                               .errors = pipe.write.get(),
                               .parent_death_signal = SIGKILL};
    dump.output.clear();
    const auto collect = [&dump](std::string_view bytes) {
      if (dump.output.size() < kMaxToolOutput) dump.output += bytes;
    };
    dump.reader.emplace(loop_, std::move(pipe.read), collect, [] {});
    dump.tool.emplace(reaper_, request, [this, &dump, tool, name = request.command.front()](ExitStatus) {
      dump.reader.value().drain();
      dump.stack.frames = parse_frames(tool, dump.output, all_native_frames_);
      dump.stack.problem =
          fmt::format("{} failed: {}", name, trim(dump.output).substr(0, trim(dump.output).find('\n')));
      dump.is_done = !dump.stack.frames.empty();
      mailbox_.post([this] { advance(); });
    });
  } catch (const std::system_error&) {
    dump.reader.reset();
  }
}

void StackDumper::finish() {
  std::vector<wire::RankStack> stacks;
  for (Dump& dump : dumps_) {
    // The kernel then lets the traced process go.
    if (dump.tool && dump.tool->running()) ::kill(dump.tool->pid(), SIGKILL);
    if (!dump.is_done) dump.stack.problem = "it could not be had in time";
    stacks.push_back(dump.stack);
  }
  const auto done = std::exchange(done_, {});
  if (done) done(std::move(stacks));
}

}  // namespace hvdrun
