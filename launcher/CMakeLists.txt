foreach(folder os wire hosts cli supervisor tracing transport driver agent)
  add_subdirectory(${folder})
endforeach()
