foreach(directory os wire hosts cli supervisor tracing transport sync checkpoints driver agent)
  add_subdirectory(${directory})
endforeach()
