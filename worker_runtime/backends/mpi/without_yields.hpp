#pragma once

#include <dlfcn.h>

#include "common/handles.hpp"

namespace hvd::detail {

/// While it lives, Open MPI polls without yielding, on all threads. Its yields make a small collective over TCP a
/// quarter slower. MPI has no call for this, and Open MPI reads its parameter only at the start.
class WithoutYields : common::NonMovable {
 public:
  WithoutYields() { set_yields(false); }
  ~WithoutYields() { set_yields(true); }

 private:
  using Setter = bool (*)(bool);  ///< Returns the value before.

  /// Null where Open MPI has been started without yields. That is found out once, since other threads change them.
  static Setter find_setter() {
    const auto setter = reinterpret_cast<Setter>(::dlsym(RTLD_DEFAULT, "opal_progress_set_yield_when_idle"));
    return setter != nullptr && setter(false) ? setter : nullptr;
  }

  static void set_yields(bool yields) {
    static const Setter setter = find_setter();
    if (setter != nullptr) setter(yields);
  }
};

}  // namespace hvd::detail
