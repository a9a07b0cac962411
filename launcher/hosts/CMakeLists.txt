hvd_component(hvdrun_hosts
  SOURCES allocation.cpp host_grammar.cpp host_list.cpp name_ranges.cpp network_choice.cpp placement.cpp slurm_slots.cpp
          text_file.cpp
  PUBLIC hvd_common)
