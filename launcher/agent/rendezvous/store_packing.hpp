// Values are deflated on their way through the driver's key-value store. Under Gloo each rank publishes an address for
// every other, and all ranks fetch that list; its entries differ in little but the port.
#pragma once

#include "launcher/base/namespace.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvdrun {

/// Throws ProtocolError for a value that is too large.
protocol::StoreEntry packed(const protocol::StoreEntry& entry);
/// Throws ProtocolError for what packed() did not make.
protocol::StoreEntry unpacked(const protocol::StoreEntry& entry);

}  // namespace hvdrun
