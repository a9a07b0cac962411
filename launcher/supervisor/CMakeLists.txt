hvd_component(hvdrun_supervisor
  SOURCES core_sharing.cpp diagnosis.cpp failures.cpp fences.cpp generation.cpp host_links.cpp job.cpp
          mpi_attendance.cpp network_survey.cpp session_board.cpp stall_reports.cpp startup.cpp stragglers.cpp
          verdicts.cpp watchdog.cpp
  PUBLIC hvdrun_hosts hvdrun_wire)
