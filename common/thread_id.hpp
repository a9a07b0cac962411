#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace hvd::common {

/// gettid(), which glibc has only from 2.30 on.
inline pid_t thread_id() { return static_cast<pid_t>(::syscall(SYS_gettid)); }

}  // namespace hvd::common
