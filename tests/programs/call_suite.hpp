#pragma once

#include <hvd/hvd.hpp>

/// Rooted collectives, sends and receives, and the type-erased entry with shapes and outputs.
void check_calls(hvd::Communicator& world);
