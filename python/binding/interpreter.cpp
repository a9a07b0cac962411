#include "python/binding/interpreter.hpp"

#include <unistd.h>

#include <atomic>
#include <future>
#include <hvd/error.hpp>
#include <string_view>
#include <thread>

namespace hvd::python {
namespace {

constexpr Seconds kTimeToCancel{2};

std::atomic<int> threads_entering;
std::atomic<bool> is_closed;
std::atomic<std::thread::id> closing_thread;
thread_local int own_entries;

/// While it lives and is true, the interpreter does not close, so its thread can enter again.
class Entry {
 public:
  Entry() {
    ++threads_entering;
    is_allowed_ =
        !is_closed || own_entries > 0 || (closing_thread == std::this_thread::get_id() && Py_IsInitialized() != 0);
    ++own_entries;
  }
  ~Entry() {
    --own_entries;
    --threads_entering;
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  explicit operator bool() const { return is_allowed_; }

 private:
  bool is_allowed_;
};

nb::object new_error(const char* class_name, std::string_view text) {
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  return nb::module_::import_("hvdrun._errors").attr(class_name)(message);
}

}  // namespace

void close_interpreter() {
  closing_thread = std::this_thread::get_id();
  is_closed = true;
  const GilReleased released;
  while (threads_entering > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

GilReleased::~GilReleased() {
  {
    const Entry entry;
    if (entry || closing_thread == std::this_thread::get_id()) {
      PyEval_RestoreThread(state_);
      return;
    }
  }
  while (true) ::pause();
}

bool call_with_gil(const std::function<void()>& call) {
  const Entry entry;
  if (!entry) return false;
  const nb::gil_scoped_acquire gil;
  try {
    call();
  } catch (const nb::python_error& error) {
    throw Error(nb::repr(error.value()).c_str());
  }
  return true;
}

bool wait_in_slices(const std::function<bool(Seconds)>& wait_for, std::optional<Seconds> timeout) {
  const auto began = std::chrono::steady_clock::now();
  for (Seconds left = timeout.value_or(kWaitSlice); true;) {
    {
      const GilReleased released;
      if (wait_for(std::min(left, kWaitSlice))) return true;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (timeout) left = *timeout - (std::chrono::steady_clock::now() - began);
    if (left <= Seconds(0)) return false;
  }
}

bool call_aside(std::function<void()> call, const std::function<void()>& cancel, std::optional<Seconds> timeout) {
  // The call's objects go before its end is announced, since the process may exit then.
  std::packaged_task<void()> task([own = std::move(call)]() mutable { std::exchange(own, {})(); });
  std::future<void> result = task.get_future();
  std::thread(std::move(task)).detach();
  const auto has_ended = [&](Seconds slice) { return result.wait_for(slice) == std::future_status::ready; };
  const auto give_up = [&] {
    const GilReleased released;
    cancel();
    has_ended(kTimeToCancel);
    // The call's objects go with it, and may need the GIL.
    result = {};
  };
  try {
    if (!wait_in_slices(has_ended, timeout)) {
      give_up();
      return false;
    }
  } catch (const nb::python_error&) {
    give_up();
    throw;
  }
  result.get();
  return true;
}

nb::object to_python(const std::exception_ptr& error) try {
  if (error) std::rethrow_exception(error);
  return nb::none();
} catch (const UsageError& usage) {
  return new_error("UsageError", usage.what());
} catch (const PeerLostError& lost) {
  return new_error("PeerLostError", lost.what());
} catch (const std::exception& other) {
  return new_error("HorovodInternalError", other.what());
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const Error&) {
      const nb::object raised = to_python(error);
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
}

}  // namespace hvd::python
