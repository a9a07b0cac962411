#include "common/devices.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

namespace hvd::common {

bool has_rdma(const std::string& root) {
  return std::ranges::any_of(std::array{"sys/class/infiniband", "sys/class/cxi"}, [&](const char* devices) {
    std::error_code missing;
    return !std::filesystem::is_empty(root + "/" + devices, missing) && !missing;
  });
}

bool may_have_gpu(const std::string& root) {
  return std::ranges::any_of(std::array{"dev/nvidiactl", "dev/kfd", "dev/dri"}, [&](const char* device) {
    std::error_code missing;
    return std::filesystem::exists(root + "/" + device, missing);
  });
}

}  // namespace hvd::common
