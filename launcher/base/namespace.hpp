// The launcher's namespace, in which the shared helpers need no qualifier.
#pragma once

namespace hvd::common {}
namespace hvd::protocol {}

namespace hvdrun {
using namespace hvd::common;
namespace protocol = hvd::protocol;
}  // namespace hvdrun
