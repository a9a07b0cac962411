#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

struct SHA256state_st;

namespace hvdrun {

/// Names bytes by the first half of their SHA-256 sum. A program that uses it links libcrypto.
class ContentHash {
 public:
  ContentHash();
  ~ContentHash();

  ContentHash& add(std::string_view bytes);
  /// 32 hexadecimal digits. Call it once.
  std::string finish();

 private:
  std::unique_ptr<SHA256state_st> state_;
};

}  // namespace hvdrun
