#pragma once

#include <vector>

#include "common/environment.hpp"
#include "common/handles.hpp"
#include "launcher/interface_address.hpp"
#include "launcher/namespace.hpp"

namespace hvdrun {

/// Whether a library that is given the interface's name would take this address. Also true for one that none has.
bool is_first_address(const InterfaceAddress& chosen, const std::vector<InterfaceAddress>& all);

/// Gloo, NCCL, Open MPI and UCX are told an interface, and use its first address; none can be told another. Where the
/// job's address is another, workers preload a library that hides the interface's other addresses from them.
class SoleAddress : Pinned {
 public:
  /// Throws std::system_error.
  explicit SoleAddress(InterfaceAddress address);

  void add_variables(Environment& environment) const;

 private:
  InterfaceAddress address_;
  UniqueFd library_;  ///< In memory, so that it needs no file system that allows programs.
};

}  // namespace hvdrun
