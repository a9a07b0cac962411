#include "launcher/os/content_hash.hpp"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>

namespace hvdrun {

// Not OpenSSL's EVP functions, which would bring most of libcrypto into the agent.
ContentHash::ContentHash() : state_(std::make_unique<SHA256_CTX>()) { ::SHA256_Init(state_.get()); }

ContentHash::~ContentHash() = default;

ContentHash& ContentHash::add(std::string_view bytes) {
  ::SHA256_Update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string ContentHash::finish() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  ::SHA256_Final(sum.data(), state_.get());
  return fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + sum.size() / 2, ""));
}

}  // namespace hvdrun
