foreach(directory os wire hosts cli supervisor tracing transport sync driver agent)
  add_subdirectory(${directory})
endforeach()
