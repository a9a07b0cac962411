// Bytes that a rank attaches to a bitwise_and(), for all others. A small operation then needs no exchange of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker_runtime/kernels/bytes.hpp"

namespace hvd::detail {

/// For the attachments in one message together, each counted with kAttachmentOverhead. Open MPI sends that much over
/// TCP without a handshake.
inline constexpr std::size_t kMaxAttachedBytes = std::size_t{60} << 10;
inline constexpr std::size_t kAttachmentOverhead = 4 * sizeof(std::uint64_t);

using Attachment = std::optional<ConstBytes>;
/// By rank, each aligned for any dtype. Empty unless every rank has attached one. They last until the next collective.
/// A rank's own can be the very bytes that it has attached.
using Attachments = std::vector<ConstBytes>;

/// A list of them is, for each, a word with its length, and its bytes in whole words.
inline void append_to_list(std::vector<std::uint64_t>& list, ConstBytes attachment) {
  list.push_back(attachment.size());
  const std::size_t begin = list.size();
  list.resize(begin + (attachment.size() + sizeof(std::uint64_t) - 1) / sizeof(std::uint64_t));
  copy_bytes(std::as_writable_bytes(std::span(list).subspan(begin)), attachment);
}

inline ConstBytes take_from_list(ConstBytes& list) {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  std::uint64_t length = 0;
  copy_bytes(std::as_writable_bytes(std::span(&length, 1)), take_front(list, kWord));
  return take_front(list, (length + kWord - 1) / kWord * kWord).first(length);
}

}  // namespace hvd::detail
