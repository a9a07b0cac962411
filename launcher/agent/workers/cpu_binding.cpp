#include "launcher/agent/workers/cpu_binding.hpp"

#include <hwloc.h>

#include <stdexcept>

#include "common/handles.hpp"

namespace hvdrun {

std::vector<std::vector<int>> binding_domains(wire::Binding binding) {
  hwloc_topology_t topology = nullptr;
  if (::hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  const CHandle<hwloc_topology, ::hwloc_topology_destroy> owner(topology);
  const CHandle<hwloc_bitmap_s, ::hwloc_bitmap_free> allowed(::hwloc_bitmap_alloc());
  if (::hwloc_topology_load(topology) != 0 || ::hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    throw std::runtime_error("hwloc cannot read this host's topology, which --bind-to needs");
  }
  const hwloc_obj_type_t type = binding == wire::Binding::core   ? HWLOC_OBJ_CORE
                                : binding == wire::Binding::numa ? HWLOC_OBJ_NUMANODE
                                                                 : HWLOC_OBJ_PACKAGE;
  std::vector<std::vector<int>> domains;
  for (hwloc_obj_t object = nullptr; (object = ::hwloc_get_next_obj_by_type(topology, type, object)) != nullptr;) {
    std::vector<int> cpus;
    for (int cpu = -1; (cpu = ::hwloc_bitmap_next(object->cpuset, cpu)) >= 0;) {
      if (::hwloc_bitmap_isset(allowed.get(), cpu) != 0) cpus.push_back(cpu);
    }
    if (!cpus.empty()) domains.push_back(std::move(cpus));
  }
  if (domains.empty()) throw std::runtime_error("hwloc finds nothing on this host to bind to; use --bind-to none");
  return domains;
}

std::size_t domain_of_rank(wire::Binding binding, int local_rank, int local_size, std::size_t domains) {
  const auto rank = static_cast<std::size_t>(local_rank);
  return binding == wire::Binding::core ? rank % domains : rank * domains / local_size;
}

}  // namespace hvdrun
