// Elastic commits, and the batch balancer.
#pragma once

#include "python/binding/interpreter.hpp"

namespace hvd::python {

void bind_training(nb::module_& module);

}  // namespace hvd::python
