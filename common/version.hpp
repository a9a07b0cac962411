#pragma once

#include <string_view>

namespace hvd::common {

std::string_view version();

}  // namespace hvd::common
