#pragma once

#include "common/environment.hpp"

namespace hvd::common {

/// The variables as NCCL sees them: these, then those of NCCL_CONF_FILE or ~/.nccl.conf, then those of /etc/nccl.conf.
/// The first value of each stands. Blocks on the file system.
Environment with_nccl_files(Environment variables);

}  // namespace hvd::common
