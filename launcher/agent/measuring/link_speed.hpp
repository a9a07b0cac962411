// The two ends of a test of a TCP connection. A message is its length in 8 bytes and that many more, and the receiver
// answers each with one byte. Both ends block, and give up on a peer that is silent for some seconds.
#pragma once

#include "launcher/base/namespace.hpp"
#include "launcher/wire/measurements.hpp"

namespace hvdrun {

/// It takes about half a second.
wire::LinkMeasured measure_link(int socket, int host);
/// Until the connection ends.
void answer_link_test(int socket);

}  // namespace hvdrun
