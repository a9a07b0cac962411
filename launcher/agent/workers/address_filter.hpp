#pragma once

#include <vector>

#include "common/environment.hpp"
#include "common/handles.hpp"
#include "launcher/base/interface_address.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Whether a library that is given the interface's name could take another of `all` than the chosen address.
bool has_other_address(const InterfaceAddress& chosen, const std::vector<InterfaceAddress>& all);

/// Gloo, NCCL and UCX are told an interface and use its first address, and Open MPI uses any of them. None can be told
/// which. So where the interface has others, workers preload a library that hides those from them.
class AddressFilter : NonMovable {
 public:
  /// Throws std::system_error.
  explicit AddressFilter(InterfaceAddress address);

  void add_variables(Environment& environment) const;

 private:
  InterfaceAddress address_;
  UniqueFd library_;  ///< In memory, so that it needs no file system that allows programs.
};

}  // namespace hvdrun
