// What hardware a host has, by the files under `root`.
#pragma once

#include <string>

namespace hvd::common {

/// InfiniBand, Omni-Path, EFA or Slingshot.
bool has_rdma(const std::string& root = "/");
bool may_have_gpu(const std::string& root = "/");

}  // namespace hvd::common
