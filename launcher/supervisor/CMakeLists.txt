hvd_component(hvdrun_supervisor
  SOURCES core_sharing.cpp fences.cpp job.cpp network_survey.cpp session_board.cpp startup.cpp verdicts.cpp
  PUBLIC hvdrun_hosts hvdrun_wire)
