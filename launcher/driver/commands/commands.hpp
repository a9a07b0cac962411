// The modes that look at jobs which were started before. Each returns hvdrun's exit status.
#pragma once

#include "launcher/cli/settings.hpp"

namespace hvdrun {

int look_at_jobs(const Settings& settings, const Environment& inherited);

}  // namespace hvdrun
