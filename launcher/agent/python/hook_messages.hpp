// What the Python hook and the agent say to each other, over a Unix socket beside the hook's archive. The agent carries
// the hook, so both are of one version. The order of members and alternatives is the format, as in link.py.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "launcher/wire/messages.hpp"

namespace hvdrun::hook {

struct Hello {
  int worker = 0;
};

/// Descriptors come with it: a progress page, a file for faulthandler's dumps, and perhaps a trace page.
struct Welcome {
  int rank = 0;
  int size = 0;
  int operator_steps = 0;
};

/// The signal, sent to that thread, has faulthandler dump the stacks.
struct SamplerStarted {
  int thread = 0;
  int signal = 0;
};

/// It has called init_process_group, so it is the rank's trainer, whichever other Python the rank runs.
struct Joining {};

struct TrainsAlone {};

struct TurnedOff {
  std::string reason;
};

/// Answered by the rank that is to print it, as an int.
struct Traceback {
  std::uint64_t digest = 0;
};

using ToAgent = std::variant<Hello, SamplerStarted, Joining, TrainsAlone, TurnedOff, Traceback, wire::RecordedError>;

}  // namespace hvdrun::hook
