#include "launcher/os/bare_thread.hpp"

#include <sys/syscall.h>

#include <array>
#include <future>
#include <mutex>

#include "common/blocked_signals.hpp"
#include "common/files.hpp"
#include "common/unix_socket.hpp"
#include "launcher/os/serial_thread.hpp"

namespace hvdrun {
namespace {

// The headers of Linux 4.18 lack these. The number is the same on x86-64, Arm and POWER.
constexpr long kCloseRangeCall = 436;
constexpr unsigned kCloseRangeUnshare = 2;

struct BareThread {
  BareThread() {
    // For the thread's whole life: a handler would write to a descriptor that it lacks.
    const BlockedSignals blocked;
    thread.enqueue([kept = ends[1].get()] {
      if (::syscall(kCloseRangeCall, kept + 1, ~0U, kCloseRangeUnshare) == 0) {
        ::syscall(kCloseRangeCall, STDERR_FILENO + 1, kept - 1, 0);
      }
    });
  }

  std::array<UniqueFd, 2> ends = socket_pair();
  std::mutex turn;
  SerialThread thread;
};

}  // namespace

void run_with_descriptors(std::span<const int> descriptors,
                          const std::function<void(std::span<const UniqueFd>)>& work) {
  static BareThread bare;
  const std::lock_guard lock(bare.turn);
  if (!send_with_descriptors(bare.ends[0].get(), "x", descriptors)) throw_errno("cannot pass descriptors on");
  const auto task = std::make_shared<std::packaged_task<void()>>([&] {
    std::array<char, 1> byte{};
    std::vector<UniqueFd> copies;
    receive_with_descriptors(bare.ends[1].get(), byte, copies);
    if (copies.size() != descriptors.size()) throw std::system_error(EMFILE, std::generic_category(), "a command");
    work(copies);
  });
  std::future<void> done = task->get_future();
  bare.thread.enqueue([task] { (*task)(); });
  done.get();
}

}  // namespace hvdrun
