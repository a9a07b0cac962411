#include "launcher/agent/monitor/warning_relay.hpp"

#include <algorithm>
#include <iterator>

#include "launcher/os/system.hpp"

namespace hvdrun {

WarningRelay::WarningRelay(EventLoop& loop, std::function<void(int)> forward)
    : forward_(std::move(forward)), timer_(loop), watch_(loop, warning_signals(), [this](int signal) {
        own_signals_.insert(signal);
        decide_soon();
      }) {}

void WarningRelay::guardian_got(int signal) {
  guardian_signals_.insert(signal);
  decide_soon();
}

void WarningRelay::decide_soon() {
  constexpr std::chrono::milliseconds kTimeForBoth{250};
  if (timer_.pending()) return;
  timer_.after(kTimeForBoth, [this] {
    std::vector<int> signals;
    std::ranges::set_symmetric_difference(guardian_signals_, own_signals_, std::back_inserter(signals));
    guardian_signals_.clear();
    own_signals_.clear();
    for (const int signal : signals) forward_(signal);
  });
}

}  // namespace hvdrun
