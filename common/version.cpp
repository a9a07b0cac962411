#include "common/version.hpp"

namespace hvd::common {

std::string_view version() { return HVD_VERSION; }

}  // namespace hvd::common
