#include "launcher/agent/rendezvous/store_packing.hpp"

#include "launcher/wire/deflated.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvdrun {

protocol::StoreEntry packed(const protocol::StoreEntry& entry) {
  // Enough for the addresses of 30,000 ranks.
  if (entry.value.size() > wire::kMaxDeflatedBytes) {
    throw protocol::ProtocolError("a value for the job's store is past the limit of 4 MiB");
  }
  return {entry.key, protocol::encode(wire::deflated(entry.value))};
}

protocol::StoreEntry unpacked(const protocol::StoreEntry& entry) {
  return {entry.key, wire::inflated(protocol::decode<wire::Deflated>(entry.value))};
}

}  // namespace hvdrun
