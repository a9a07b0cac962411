// Read by the sanitizers, where a program is built with one. Open MPI and PMIx are not instrumented: they leak at exit,
// and synchronise in ways that ThreadSanitizer cannot see. Nothing of libhvd's own is suppressed.

#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

[[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libpmix.so\ncalled_from_lib:libopen-pal.so\ncalled_from_lib:libopen-rte.so\n"
         "called_from_lib:libevent_core\ncalled_from_lib:libevent_pthreads\n";
}

/// Open MPI has unloaded the plug-ins that its leaks come from by the time they are listed, so they cannot be told from
/// ours. Leaks are looked for under Gloo, where it does not run.
[[gnu::visibility("default")]] int __lsan_is_turned_off() { return std::getenv("PMIX_RANK") != nullptr ? 1 : 0; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
