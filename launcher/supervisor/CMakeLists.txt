hvd_component(hvdrun_supervisor
  SOURCES generation.cpp host_links.cpp host_table.cpp job.cpp job_context.cpp job_ranks.cpp outcomes.cpp
          python_messages.cpp rank_states.cpp
          phases/connecting_phase.cpp phases/ending_phase.cpp phases/probing_phase.cpp phases/reconfiguring_phase.cpp
          phases/running_phase.cpp
          recovery/failures.cpp recovery/host_pool.cpp recovery/recovery.cpp recovery/recovery_policy.cpp
          recovery/worker_table.cpp
          rendezvous/fences.cpp rendezvous/job_store.cpp rendezvous/mpi_init_tracker.cpp
          stalls/deadlock_check.cpp stalls/diagnosis.cpp stalls/stall_monitor.cpp stalls/stall_reports.cpp
          stalls/failed_collectives.cpp stalls/stragglers.cpp stalls/exited_peer_check.cpp stalls/watchdog.cpp
          startup/admission.cpp startup/core_sharing.cpp startup/measurements.cpp startup/measurer.cpp
          startup/network_prober.cpp startup/path_check.cpp
  PUBLIC hvdrun_hosts hvdrun_wire)
