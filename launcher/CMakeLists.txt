foreach(directory os wire hosts cli supervisor tracing transport sync checkpoints history page driver agent)
  add_subdirectory(${directory})
endforeach()
