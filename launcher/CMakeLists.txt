foreach(directory os wire hosts cli supervisor tracing transport driver agent)
  add_subdirectory(${directory})
endforeach()
