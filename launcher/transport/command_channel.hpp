#pragma once

#include <memory>

#include "launcher/transport/channel.hpp"

namespace hvdrun {

/// Runs a command on this machine: the local agent, ssh, srun or --rsh. Throws std::system_error if it cannot be
/// started.
std::unique_ptr<Channel> open_command_channel(EventLoop& loop, ChildReaper& reaper, SpawnRequest request,
                                              Channel::Listener listener);

}  // namespace hvdrun
