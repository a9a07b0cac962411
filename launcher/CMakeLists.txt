foreach(folder os wire hosts cli supervisor transport driver agent)
  add_subdirectory(${folder})
endforeach()
