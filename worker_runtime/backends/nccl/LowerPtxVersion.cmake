# nvcc marks its PTX with its own version, which a driver of an earlier CUDA refuses, whatever instructions it has. This
# marks FILE with CUDA 12.0's version and with Volta, and drops an optimization hint that they lack.
file(READ "${FILE}" text)
string(REGEX REPLACE "\n\\.version [0-9.]+" "\n.version 8.0" text "${text}")
string(REGEX REPLACE "\n\\.target sm_75" "\n.target sm_70" text "${text}")
string(REGEX REPLACE "\\.pragma \"used_bytes_mask [^\"]*\";" "" text "${text}")
file(WRITE "${FILE}" "${text}")
