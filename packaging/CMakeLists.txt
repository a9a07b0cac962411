add_executable(fill_template fill_template.cpp)
target_link_libraries(fill_template PRIVATE hvdrun_cli)
set_target_properties(fill_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

set(templates hvdrun.1 hvdrun.bash _hvdrun)
foreach(template IN LISTS templates)
  add_custom_command(OUTPUT ${template}.filled DEPENDS fill_template ${template} VERBATIM
    COMMAND fill_template "${CMAKE_CURRENT_SOURCE_DIR}/${template}" ${template}.filled)
endforeach()
add_custom_command(OUTPUT hvdrun.1.gz DEPENDS hvdrun.1.filled COMMAND gzip -9nc hvdrun.1.filled > hvdrun.1.gz)
add_custom_target(man_and_completions ALL DEPENDS hvdrun.1.gz hvdrun.bash.filled _hvdrun.filled)

# Debian's zsh does not look in /usr/share/zsh/site-functions, and no zsh looks in another prefix's vendor-completions.
set(made "${CMAKE_CURRENT_BINARY_DIR}")
foreach(program hvdrun hvd-agent hvd-bench)
  install(FILES "${made}/hvdrun.1.gz" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1" RENAME ${program}.1.gz)
endforeach()
install(FILES "${made}/hvdrun.bash.filled" DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME hvdrun)
foreach(directory site-functions vendor-completions)
  install(FILES "${made}/_hvdrun.filled" DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/${directory}" RENAME _hvdrun)
endforeach()
