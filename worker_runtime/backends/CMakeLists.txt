hvd_component(hvd_backend SOURCES backend.cpp interruption.cpp PUBLIC hvd_common hvd_kernels Threads::Threads)
hvd_component(hvd_backend_gloo SOURCES gloo/gloo_backend.cpp gloo/interruptible_device.cpp PUBLIC hvd_backend PRIVATE gloo)
hvd_component(hvd_backend_mpi SOURCES mpi/mpi_backend.cpp mpi/mpi_library.cpp PUBLIC hvd_backend PRIVATE MPI::MPI_C)
target_compile_definitions(hvd_backend_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
hvd_component(hvd_backend_shared_memory SOURCES shared_memory/segment.cpp shared_memory/shared_memory_stage.cpp
  PUBLIC hvd_backend)
