set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-programs")

add_executable(plain_mpi plain_mpi.cpp)
target_link_libraries(plain_mpi PRIVATE MPI::MPI_C)
target_compile_definitions(plain_mpi PRIVATE OMPI_SKIP_MPICXX)

add_executable(collectives collectives.cpp)
target_link_libraries(collectives PRIVATE hvd::hvd)
