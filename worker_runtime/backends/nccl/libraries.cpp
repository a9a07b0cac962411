#include "worker_runtime/backends/nccl/libraries.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <hvd/error.hpp>

#include "common/environment.hpp"
#include "common/text.hpp"
#include "worker_runtime/backends/library_directory.hpp"

// In two steps, so that cuda.h's macros first give the name its version suffix.
#define HVD_SYMBOL_TEXT(symbol) #symbol
#define HVD_FIND_FUNCTION(name) library.find(HVD_SYMBOL_TEXT(name), functions.name);

namespace hvd::detail {
namespace {

/// Earlier ones keep a non-blocking call's state in its thread, and the engine moves between threads.
constexpr int kMinNcclVersion = 22602;
constexpr const char* kNcclFile = "libnccl.so.2";

struct SharedLibrary {
  template <class Function>
  void find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(::dlsym(handle, symbol));
    if (function == nullptr) throw Error(fmt::format("{}: it lacks {}", too_old, symbol));
  }

  void* handle;
  std::string too_old;
};

CudaLibrary open_cuda(const std::string& host) {
  const SharedLibrary library{::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL),
                              fmt::format("the NVIDIA driver on {} is too old", host)};
  if (library.handle == nullptr) {
    throw Error(fmt::format("{} has no NVIDIA driver ({}). Install one, or give the container the host's GPUs", host,
                            ::dlerror()));
  }
  CudaLibrary functions;
  HVD_CUDA_FUNCTIONS(HVD_FIND_FUNCTION)
  const CUresult result = functions.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE)
    throw Error(fmt::format("{} has no GPU, or CUDA_VISIBLE_DEVICES hides all", host));
  if (result != CUDA_SUCCESS) {
    throw Error(fmt::format("the NVIDIA driver on {} does not start: {}. Try nvidia-smi there", host,
                            functions.describe(result)));
  }
  return functions;
}

/// The copy that the process has loaded, such as PyTorch's; then the user's choice; then that of pip's packages beside
/// libhvd, which is on no search path; then the system's.
void* find_nccl() {
  constexpr int kMode = RTLD_NOW | RTLD_LOCAL;
  if (void* loaded = ::dlopen(kNcclFile, kMode | RTLD_NOLOAD)) return loaded;
  std::vector<std::filesystem::path> directories;
  const std::string chosen = common::lookup(common::read_environment(), "LD_LIBRARY_PATH").value_or("");
  for (const std::string_view directory : common::split(chosen, ':')) {
    if (!directory.empty()) directories.emplace_back(directory);
  }
  std::error_code ignored;
  for (const auto& python : std::filesystem::directory_iterator(kLibraryDirectory, ignored)) {
    if (!python.path().filename().string().starts_with("python")) continue;
    for (const char* packages : {"site-packages", "dist-packages"})
      directories.push_back(python.path() / packages / "nvidia/nccl/lib");
  }
  for (const std::filesystem::path& directory : directories) {
    if (std::filesystem::exists(directory / kNcclFile, ignored))
      return ::dlopen((directory / kNcclFile).c_str(), kMode);
  }
  return ::dlopen(kNcclFile, kMode);
}

NcclLibrary open_nccl(const std::string& host) {
  const SharedLibrary library{
      find_nccl(), fmt::format("NCCL on {} is older than 2.26.2, which PyTorch brings from its version 2.7 on", host)};
  if (library.handle == nullptr) {
    throw Error(
        fmt::format("{} has no NCCL ({}). Install it, or add its directory to LD_LIBRARY_PATH", host, ::dlerror()));
  }
  NcclLibrary functions;
  HVD_NCCL_FUNCTIONS(HVD_FIND_FUNCTION)
  int version = 0;
  if (functions.ncclGetVersion(&version) != ncclSuccess || version < kMinNcclVersion) throw Error(library.too_old);
  return functions;
}

}  // namespace

std::string CudaLibrary::describe(CUresult result) const {
  const char* text = nullptr;
  const bool is_known = cuGetErrorString(result, &text) == CUDA_SUCCESS && text != nullptr;
  return fmt::format("{} (CUDA error {})", is_known ? text : "a failure", static_cast<int>(result));
}

const CudaLibrary& load_cuda(const std::string& host) {
  static const CudaLibrary library = open_cuda(host);
  return library;
}

const NcclLibrary& load_nccl(const std::string& host) {
  static const NcclLibrary library = open_nccl(host);
  return library;
}

}  // namespace hvd::detail
