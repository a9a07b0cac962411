#pragma once

#include <hvd/hvd.hpp>

/// Averages at both ends of each type's range: alone, fused, scattered, scaled, compressed and beside a join().
void check_averages(hvd::Communicator& world);
