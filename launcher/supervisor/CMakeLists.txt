hvd_component(hvdrun_supervisor
  SOURCES admission.cpp core_sharing.cpp deadlock_check.cpp diagnosis.cpp failures.cpp fences.cpp generation.cpp host_links.cpp
          host_table.cpp job.cpp job_context.cpp job_ranks.cpp rank_states.cpp recovery.cpp stack_collector.cpp phases/connecting_phase.cpp phases/ending_phase.cpp phases/probing_phase.cpp phases/reconfiguring_phase.cpp phases/running_phase.cpp mpi_attendance.cpp network_survey.cpp path_check.cpp
          recovery_policy.cpp recruiter.cpp session_board.cpp staff.cpp stall_reports.cpp startup.cpp stragglers.cpp
          transfer_check.cpp verdicts.cpp watchdog.cpp
  PUBLIC hvdrun_hosts hvdrun_wire)
