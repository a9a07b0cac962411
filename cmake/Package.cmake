# `cpack -G DEB`, in the build directory. The libraries that it depends on come from dpkg-shlibdeps.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The hvdrun project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "multi-host job launcher and worker runtime")
set(CPACK_PACKAGE_DESCRIPTION "\
hvdrun checks hosts over SSH, starts the ranks of an MPI, PyTorch or Horovod
program on them, and supervises the job through stalls, failures and changing
hosts. The package also has libhvd, a C++ library of collectives, with its
headers and CMake files.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# libssh's symbols alone would admit an older one than hvdrun is written for.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libssh-4 (>= 0.10)")
# openmpi-bin brings the plug-ins' libraries, Open MPI's settings and messages, and the mpirun that --mpi-args can need.
# openssh-client is for ssh_config and all but plain logins, and elfutils for the stacks in a stall report.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin, openssh-client, elfutils")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openssh-server, bash-completion, dataset-fashion-mnist")
include(CPack)
