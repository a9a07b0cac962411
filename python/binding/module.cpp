// hvdrun._libhvd. Its types are in _libhvd.pyi.
#include "python/binding/operations.hpp"
#include "python/binding/sessions.hpp"
#include "python/binding/training.hpp"

NB_MODULE(_libhvd, module) {
  // Sessions outlive the interpreter on purpose.
  nanobind::set_leak_warnings(false);
  hvd::python::translate_errors();
  hvd::python::bind_operations(module);
  hvd::python::bind_sessions(module);
  hvd::python::bind_training(module);
  module.def("nccl_version", hvd::nccl_version);
  module.def("close_interpreter", hvd::python::close_interpreter);
}
