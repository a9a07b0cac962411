hvd_component(hvd_core
  SOURCES adasum.cpp agent_link.cpp batch_tensors.cpp dropped_error.cpp engine.cpp executor.cpp float_average.cpp
          gpu_executor.cpp gpu_queue.cpp gpu_transport.cpp group.cpp launch_variables.cpp log.cpp membership.cpp
          operation_records.cpp progress_board.cpp rounds.cpp stall_warner.cpp topology.cpp transport.cpp tunables.cpp
          tuning_run.cpp
  PUBLIC hvd_backend_gloo hvd_backend_mpi hvd_backend_nccl hvd_backend_shared_memory hvd_negotiation hvd_tracing
         hvd_tuning
  PRIVATE spdlog::spdlog)
