#pragma once

#include <hvd/export.hpp>

#include <optional>
#include <string>

namespace hvd {

/// A key-value store that all ranks of a job can reach, through which they find each other. It could be PyTorch's
/// store, Redis, or a shared directory. A session calls it from any thread, one call at a time. Its keys begin with
/// "hvd/", and its values are any bytes.
class HVD_API Store {
 public:
  virtual ~Store() = default;

  /// It replaces an earlier value.
  virtual void set(const std::string& key, const std::string& value) = 0;
  /// The whole value, or nothing if the key has none yet. It must not wait for one.
  virtual std::optional<std::string> get(const std::string& key) = 0;
};

}  // namespace hvd
