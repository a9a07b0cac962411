#include "python/binding/sessions.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <mutex>
#include <set>
#include <thread>

namespace hvd::python {
namespace {

using namespace nb::literals;

/// Time for the last messages to arrive. torch.distributed's own backends wait for no peer at their end.
constexpr Seconds kStoreLeaveTimeout{5};

/// An object with set(key, bytes) and get(key). At the interpreter's end, it is empty.
class PythonStore : public Store {
 public:
  explicit PythonStore(nb::object store) : store_(store.release()) {}
  ~PythonStore() override {
    if (::getpid() == process_) call_with_gil([this] { store_.dec_ref(); });
  }
  PythonStore(const PythonStore&) = delete;
  PythonStore& operator=(const PythonStore&) = delete;

  void set(const std::string& key, const std::string& value) override {
    call_with_gil([&] { store_.attr("set")(key, nb::bytes(value.data(), value.size())); });
  }

  std::optional<std::string> get(const std::string& key) override {
    std::optional<std::string> value;
    call_with_gil([&] {
      const auto found = nb::cast<std::optional<nb::bytes>>(store_.attr("get")(key));
      if (found) value.emplace(found->c_str(), found->size());
    });
    return value;
  }

 private:
  nb::handle store_;
  pid_t process_ = ::getpid();
};

struct ProcessSessions {
  std::set<SessionPtr> open;
  pid_t process = ::getpid();
};

/// Never destroyed. The GIL guards it.
ProcessSessions& process_sessions() {
  static auto& sessions = *new ProcessSessions;
  return sessions;
}

/// Python's own exit functions cannot see the status. A rank that has failed must not wait for its peers.
void leave_at_exit(int status, void* /*argument*/) {
  if (status != 0 || ::getpid() != process_sessions().process) return;
  for (const SessionPtr& own : std::exchange(process_sessions().open, {})) {
    std::packaged_task<void()> leave([own] { own->session.shutdown(); });
    std::future<void> left = leave.get_future();
    std::thread(std::move(leave)).detach();
    if (own->leave_timeout && left.wait_for(*own->leave_timeout) != std::future_status::ready)
      own->session.abort("the process is exiting");
    try {
      left.get();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "hvd error: exiting with status 1, since nothing waited for a failed operation: %s\n",
                   error.what());
      std::exit(EXIT_FAILURE);
    }
  }
}

SessionPtr open_session(const std::function<SessionPtr()>& make) {
  const auto opened = std::make_shared<SessionPtr>();
  call_aside([opened, make] { *opened = make(); }, [] {});
  ProcessSessions& sessions = process_sessions();
  // In a forked child, those that are listed are the parent's.
  if (sessions.process != ::getpid()) sessions.open.clear();
  sessions.process = ::getpid();
  sessions.open.insert(*opened);
  // Each time, so that it runs before the exit functions of the libraries that this session has loaded.
  ::on_exit(leave_at_exit, nullptr);
  return *opened;
}

SessionPtr join_store(int rank, int size, nb::object store, double timeout) {
  const auto own = std::make_shared<PythonStore>(std::move(store));
  SessionPtr opened = open_session([=] { return std::make_shared<OpenSession>(rank, size, own, Seconds(timeout)); });
  opened->leave_timeout = kStoreLeaveTimeout;
  return opened;
}

void shut_down(const SessionPtr& own) {
  process_sessions().open.erase(own);
  own->session.allow_later_session();
  own->call([own] { own->session.shutdown(); }, own->leave_timeout);
}

Ranks open_set(const SessionPtr& own, const std::vector<int>& ranks, std::optional<double> timeout) {
  const auto set = std::make_shared<Communicator*>();
  const auto open = [own, set, ranks] { *set = &own->session.open_process_set(ranks); };
  if (!own->call(open, timeout ? std::optional(Seconds(*timeout)) : std::nullopt))
    throw PeerLostError("timed out waiting for the other members of a new group");
  return {own, *set};
}

}  // namespace

bool OpenSession::call(std::function<void()> work, std::optional<Seconds> timeout) {
  return call_aside(
      std::move(work), [this] { session.abort("a wait was interrupted"); }, timeout);
}

void bind_sessions(nb::module_& module) {
  module.def("join_launcher", [] { return open_session([] { return std::make_shared<OpenSession>(); }); });
  module.def("join_store", join_store, "rank"_a, "size"_a, "store"_a, "timeout"_a);
  nb::class_<OpenSession>(module, "Session")
      .def_prop_ro("world",
                   [](const SessionPtr& own) {
                     return Ranks{own, &own->session.world()};
                   })
      .def_prop_ro("backend", [](OpenSession& own) { return own.session.backend().name; })
      .def_prop_ro("is_backend_thread_safe", [](OpenSession& own) { return own.session.backend().is_thread_safe; })
      .def("open_set", open_set, "ranks"_a, "timeout"_a = nb::none())
      .def("close_set",
           [](const SessionPtr& own, const Ranks& set) {
             own->call([own, closed = set.communicator] { own->session.close_process_set(*closed); });
           })
      .def("switch_timeline",
           [](OpenSession& own, const std::string& path, bool cycles) {
             const GilReleased released;
             own.session.switch_timeline(path, cycles);
           })
      .def("abort",
           [](OpenSession& own, const std::string& reason) {
             const GilReleased released;
             own.session.abort(reason);
           })
      .def("shutdown", shut_down);
}

}  // namespace hvd::python
