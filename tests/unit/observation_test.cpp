// What an agent reads about its ranks.
#include "launcher/agent/monitor/heartbeat.hpp"
#include "launcher/agent/monitor/oom_watch.hpp"
#include "launcher/agent/monitor/stack_dumper.hpp"
#include "launcher/agent/workers/process_table.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

TEST_CASE("heartbeat: lines end steps, and a pause lasts until the next") {
  HeartbeatLog log(100);
  CHECK((log.steps(130).is_first && log.steps(130).current == 30));
  CHECK_FALSE(log.feed("\nst", 140));
  CHECK_FALSE(log.feed("ep\r\npause\n", 142));
  CHECK((log.steps(150).done == 2 && log.steps(150).since_first == 10 && log.steps(150).mean == 2));
  CHECK(log.since_pause(900) == 0);
  CHECK(log.feed("loss 0.3\n", 901) == "loss 0.3");
  CHECK_FALSE(log.feed(std::string(1 << 20, 'x') + "\n", 902));
  CHECK(log.since_pause(903) == 0);
  log.feed("\n", 1000);
  CHECK((log.since_pause(1005) == 5 && log.steps(1005).done == 3 && log.steps(1005).mean == 2));
}

TEST_CASE("processes: a name can hold anything") {
  const auto process = parse_process(
      "42 (a) S (b) T 7 8 9 0 -1 4194308 0 0 0 0 150 50 0 0 20 0 1 0 5 6 10 0 0 0 0 0 0 0 512 0 2048 0 0 0 17");
  REQUIRE(process);
  CHECK((process->pid == 42 && process->is_stopped() && process->parent == 7 && process->session == 9));
  CHECK((process->is_dying && process->cpu_seconds == 2 && process->handled_signals == 2560));
  CHECK_FALSE(parse_process(""));
}

TEST_CASE("processes: a shell that blocks every signal to fork handles no more than before") {
  const auto process = parse_process(
      "42 (sh) D 7 8 9 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 5 6 10 0 0 0 0 0 0 0 2147221247 0 65538 0 0 0 17");
  CHECK(process.value().handled_signals == 65538);
}

TEST_CASE("stacks: each tool's frames") {
  using Frames = std::vector<std::string>;
  CHECK(parse_frames(StackTool::eu_stack, "TID 5:\n#0  0x00007f1 poll\n#1  0x00007f2\n#2  0x0055 f(int, char)\n") ==
        Frames{"poll", "??", "f(int, char)"});
  CHECK(parse_frames(StackTool::gdb,
                     "0x7f in poll () from /lib/libc.so.6\n#0  0x7f in poll () from /lib/libc.so.6\n"
                     "#1  A::operator()() ()\n#2  0x55 in main (...) at a.c:3\n[Inferior 1 (process 5) detached]\n") ==
        Frames{"poll", "A::operator()()", "main"});
  CHECK(parse_frames(StackTool::py_spy,
                     "Process 5: python t.py\nPython v3.11.2\n\nThread 6 (idle): \"Loader\"\n    get (queue.py:171)\n"
                     "Thread 5 (idle): \"MainThread\"\n    step (t.py:3)\n    <module> (t.py:9)\n") ==
        Frames{"step (t.py:3)", "<module> (t.py:9)"});
  CHECK(parse_frames(StackTool::gdb, "ptrace: Operation not permitted.\n").empty());
}

TEST_CASE("memory: only a recent run of the OOM killer counts") {
  const ScratchDirectory root;
  const auto [membership, counter, expected] = GENERATE(table<std::string, std::string, wire::OomReport>(
      {{"0::/job\n", "sys/fs/cgroup/job/memory.events", wire::OomReport::killed},
       {"4:memory:/job\n0::/\n", "sys/fs/cgroup/memory/job/memory.oom_control", wire::OomReport::killed},
       {"0::/\n", "proc/vmstat", wire::OomReport::likely}}));
  root.write("proc/self/cgroup", membership);
  root.write(counter, "oom_kill_disable 0\noom_kill 3\n");
  OomWatch watch(root.path());
  const Timer::Clock::time_point start;
  CHECK(watch.report(start) == wire::OomReport::unknown);
  root.write(counter, "oom_kill_disable 0\noom_kill 4\n");
  CHECK(watch.report(start) == expected);
  CHECK(watch.report(start + std::chrono::minutes(1)) == wire::OomReport::unknown);
}

}  // namespace
}  // namespace hvdrun
