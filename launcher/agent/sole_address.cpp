#include "launcher/agent/sole_address.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "common/files.hpp"

asm(".pushsection .rodata\n.globl hvd_preload_begin, hvd_preload_end\n.hidden hvd_preload_begin, hvd_preload_end\n"
    "hvd_preload_begin:\n.incbin \"" HVD_PRELOAD_IMAGE "\"\nhvd_preload_end:\n.popsection");
// NOLINTBEGIN(modernize-avoid-c-arrays): their size is only known to the linker.
extern "C" [[gnu::visibility("hidden")]] const char hvd_preload_begin[];
extern "C" [[gnu::visibility("hidden")]] const char hvd_preload_end[];
// NOLINTEND(modernize-avoid-c-arrays)

namespace hvdrun {

bool is_first_address(const InterfaceAddress& chosen, const std::vector<InterfaceAddress>& all) {
  const auto first = std::ranges::find(all, chosen.interface, &InterfaceAddress::interface);
  return first == all.end() || first->address == chosen.address;
}

SoleAddress::SoleAddress(InterfaceAddress address)
    : address_(std::move(address)), library_(::memfd_create("hvd-sole-address", MFD_CLOEXEC)) {
  if (!library_ || write_all(library_.get(), {hvd_preload_begin, hvd_preload_end}) != 0) {
    throw_errno("cannot prepare the workers for the address " + address_.address);
  }
}

void SoleAddress::add_variables(Environment& environment) const {
  std::string& preloaded = environment["LD_PRELOAD"];
  preloaded += fmt::format("{}/proc/{}/fd/{}", preloaded.empty() ? "" : ":", ::getpid(), library_.get());
  environment["HVD_INTERFACE"] = address_.interface;
  environment["HVD_ADDRESS"] = address_.address;
}

}  // namespace hvdrun
