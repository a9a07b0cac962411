#pragma once

#include <memory>
#include <string>

#include "launcher/transport/channel.hpp"
#include "launcher/transport/ssh/route.hpp"

namespace hvdrun {

/// Runs `command` on a host through libssh. If that reaches the host but does not get in, the channel ends by calling
/// `not_logged_in` in place of the listener.
std::unique_ptr<Channel> open_ssh_channel(EventLoop& loop, Route route, std::string command, Channel::Listener listener,
                                          std::function<void(LinkFailure)> not_logged_in);

}  // namespace hvdrun
