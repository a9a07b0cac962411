add_library(hvd_backend INTERFACE)
target_include_directories(hvd_backend INTERFACE "${PROJECT_SOURCE_DIR}/worker_runtime/include")
target_link_libraries(hvd_backend INTERFACE hvd_common)

hvd_component(hvd_backend_mpi SOURCES mpi/mpi_backend.cpp PUBLIC hvd_backend PRIVATE MPI::MPI_C)
target_compile_definitions(hvd_backend_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
