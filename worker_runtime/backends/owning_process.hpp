// A forked child has copies of libhvd's objects, but not their threads. It shares their sockets and memory pages with
// its parent, and their locks may be held for good. So it must neither use them nor destroy them.
#pragma once

#include <memory>
#include <string_view>
#include <tuple>

#include "common/handles.hpp"

namespace hvd::detail {

/// The process in which it was made. It takes no lock and makes no system call to ask.
class OwningProcess {
 public:
  OwningProcess();

  bool is_current() const;
  /// Throws UsageError, which names `what`, in any other.
  void require(std::string_view what) const;

 private:
  unsigned forks_;
};

/// Empties the pointer, and never destroys its object.
template <class Pointer>
void leak(Pointer& pointer) {
  std::ignore = std::make_unique<Pointer>(std::move(pointer)).release();
}

/// While it lives, a forked child does not keep the descriptor open, which would hide its parent's end from the peer.
class ClosedInChildren : common::NonMovable {
 public:
  /// The variable is read at each fork, so it must outlive this. A negative value stands for none.
  explicit ClosedInChildren(const int& descriptor);
  ~ClosedInChildren();

 private:
  const int* descriptor_;
};

}  // namespace hvd::detail
