#pragma once

#include <memory>
#include <string>

#include "launcher/transport/channel.hpp"
#include "launcher/transport/ssh/route.hpp"

namespace hvdrun {

/// Runs `command` on a host through libssh. If it connects but cannot log in, the channel ends by calling
/// `login_failed` in place of the listener.
std::unique_ptr<Channel> open_ssh_channel(EventLoop& loop, Route route, std::string command, Channel::Listener listener,
                                          std::function<void(LinkFailure)> login_failed);

}  // namespace hvdrun
