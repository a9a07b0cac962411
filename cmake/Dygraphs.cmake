# dygraphs draws the charts of `hvdrun --report`. It comes from Debian's package, by checksum, and hvdrun carries it in
# itself. Without a network, unpack the package with `ar x`, and set FETCHCONTENT_SOURCE_DIR_DYGRAPHS.

# CMake unpacks any archive, but only under a name that it knows.
hvd_fetch_source(dygraphs d/dygraphs/libjs-dygraphs_2.2.1-1_all.deb
  64ba6b442cac22374f01412bc6b0b6116dcf32bc251ed6c1dc7c5134c9ec2a00 DOWNLOAD_NAME dygraphs.tar)
set(HVD_DYGRAPHS_DIR "${dygraphs_BINARY_DIR}/usr/share/javascript/dygraphs")
set(HVD_DYGRAPHS_LICENSE "${dygraphs_BINARY_DIR}/usr/share/doc/libjs-dygraphs/copyright")
file(ARCHIVE_EXTRACT INPUT "${dygraphs_SOURCE_DIR}/data.tar.xz" DESTINATION "${dygraphs_BINARY_DIR}"
  PATTERNS */javascript/dygraphs/dygraph.min.js */javascript/dygraphs/dygraph.min.css */libjs-dygraphs/copyright)
