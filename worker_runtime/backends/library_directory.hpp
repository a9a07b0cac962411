#pragma once

#include <dlfcn.h>

#include <filesystem>

namespace hvd::detail {

/// The one that holds libhvd. Found while the working directory is still the one against which a relative library path
/// was resolved.
inline const std::filesystem::path kLibraryDirectory = [] {
  Dl_info library{};
  ::dladdr(&kLibraryDirectory, &library);
  std::error_code ignored;
  return std::filesystem::weakly_canonical(library.dli_fname, ignored).parent_path();
}();

}  // namespace hvd::detail
