#pragma once

#include <string>
#include <vector>

namespace hvd::common {

/// Call it before overwriting these files. Each that holds something is kept as FILE.N, where N is one more than the
/// highest that any of them has had. Devices, pipes and missing files are left alone; a link stays, and its target is
/// copied. Throws std::system_error, and then nothing is lost.
void keep_earlier_files(const std::vector<std::string>& paths);

}  // namespace hvd::common
