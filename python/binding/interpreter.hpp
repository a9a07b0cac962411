// The GIL, signals, and the interpreter's end.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <functional>
#include <optional>

namespace hvd::python {

namespace nb = nanobind;

using Seconds = std::chrono::duration<double>;

/// How long a signal's handler may have to wait.
inline constexpr Seconds kWaitSlice{0.05};

/// From now on, only the calling thread can take the GIL through this file. Python ends any other that tries once it
/// is being finalized, by an unwinding that C++ does not survive.
void close_interpreter();

/// While it lives, the thread does without the GIL. A daemon thread that comes back too late sleeps for good.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  ~GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;

 private:
  PyThreadState* state_;
};

/// From any thread. Returns false if it is too late. Python's exceptions come out as hvd::Errors.
bool call_with_gil(const std::function<void()>& call);

/// Calls `wait_for` without the GIL until that returns true, and runs the signals' handlers in between. Returns false
/// once the timeout has passed.
bool wait_in_slices(const std::function<bool(Seconds)>& wait_for, std::optional<Seconds> timeout);

/// For a call that has no timed form: makes it on another thread, and waits as wait_in_slices() does. After a
/// handler's exception or the timeout, it calls `cancel`, and gives the call a moment to end. So `call` must own what
/// it uses. Returns whether it was in time.
bool call_aside(std::function<void()> call, const std::function<void()>& cancel, std::optional<Seconds> timeout = {});

/// Raises the classes of hvdrun._errors for libhvd's exceptions.
void translate_errors();
/// None for null.
nb::object to_python(const std::exception_ptr& error);

}  // namespace hvd::python
