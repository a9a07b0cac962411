// For a machine without OpenSSH's client, where there is no `ssh -G` to ask. libssh's own reader does not serve: it
// skips in silence what it lacks, and cannot tell its caller the host key policy.
#pragma once

#include <string>
#include <vector>

#include "launcher/os/system.hpp"
#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

/// Adds to `chosen` what the plain Host blocks of the files say about `name`, and then OpenSSH's defaults. A file that
/// is missing counts as empty. Throws LoginError, which names the line, for whatever else could decide where the login
/// leads or which host key is good.
SshSettings read_plain_config(const std::vector<std::string>& paths, const Account& account, const std::string& name,
                              SshSettings chosen);

}  // namespace hvdrun
