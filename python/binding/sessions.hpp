// Sessions, which end by a call or with the process, but never by Python's garbage collector.
#pragma once

#include <hvd/hvd.hpp>

#include "python/binding/interpreter.hpp"
#include "python/binding/parts.hpp"

namespace hvd::python {

/// With that base, nanobind's shared pointers hold no Python object, so a thread can drop one without the GIL.
struct OpenSession : std::enable_shared_from_this<OpenSession> {
  template <class... Arguments>
  explicit OpenSession(Arguments... arguments) : session(arguments...) {}

  /// As call_aside(). The session is aborted to cancel the call.
  bool call(std::function<void()> work, std::optional<Seconds> timeout = {});

  Session session;
  elastic::Commits commits;
  PartedCommits parted_commits;
  std::optional<Seconds> leave_timeout;
};

using SessionPtr = std::shared_ptr<OpenSession>;

/// A communicator, and what keeps it alive.
struct Ranks {
  SessionPtr owner;
  Communicator* communicator;
};

void bind_sessions(nb::module_& module);

}  // namespace hvd::python
