// Read by the sanitizers, where a program is built with one. Open MPI and PMIx are not instrumented: they leak at exit,
// and synchronise in ways that ThreadSanitizer cannot see. Only reports with a frame of theirs are suppressed.

#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

/// With several threads in Open MPI, one copies another's message into place (libopen-pal, mca_pml), and tells it so
/// with instructions that the sanitizer does not see. Suppressing a race for each word of a large copy would take
/// minutes, so its copies are not tracked at all. A wait for a request, which is inlined into the ompi_comm_ functions,
/// destroys its mutex after polling a flag that the signalling thread clears.
[[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:mca_pmix_\nmutex:mca_pmix_\ndeadlock:mca_pmix_\nrace:libpmix.so\nmutex:libpmix.so\n"
         "called_from_lib:libopen-pal.so\ncalled_from_lib:mca_pml_ob1.so\ncalled_from_lib:mca_btl_vader.so\n"
         "mutex:libmpi.so\nmutex:mca_\n"
         "race:mca_pml_\nrace:mca_btl_\nrace:mca_coll_libnbc\nrace:ompi_request_default_wait\nrace:ompi_sync_wait\n"
         "race:ompi_comm_activate\nrace:ompi_comm_nextcid\n"
         "deadlock:ompi_sync_wait\ndeadlock:mca_btl_\ndeadlock:mca_allocator_\ndeadlock:libevent\n";
}

#ifdef __SANITIZE_THREAD__
/// A library that a suppression names must not be unloaded.
[[gnu::visibility("default")]] int dlclose(void* /*library*/) { return 0; }
#endif

/// A suppression can only match a stack that the sanitizer still remembers.
[[gnu::visibility("default")]] const char* __tsan_default_options() { return "history_size=7"; }

/// Open MPI has unloaded the plug-ins that its leaks come from by the time they are listed, so they cannot be told from
/// ours. Leaks are looked for under Gloo, where it does not run.
[[gnu::visibility("default")]] int __lsan_is_turned_off() { return std::getenv("PMIX_RANK") != nullptr ? 1 : 0; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
