// Communicator::submit and its handles.
#pragma once

#include "python/binding/interpreter.hpp"

namespace hvd::python {

void bind_operations(nb::module_& module);

}  // namespace hvd::python
