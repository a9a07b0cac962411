#pragma once

#include <memory>
#include <string>

#include "launcher/transport/channel.hpp"
#include "launcher/transport/route.hpp"

namespace hvdrun {

/// Runs `command` on a host through libssh. Throws std::system_error if the route's proxy cannot be started.
std::unique_ptr<Channel> open_ssh_channel(EventLoop& loop, ChildReaper& reaper, Route route, LoginOptions options,
                                          std::string command, Channel::Listener listener);

}  // namespace hvdrun
