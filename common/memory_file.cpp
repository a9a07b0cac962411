#include "common/memory_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <stdexcept>
#include <string>

#include "common/files.hpp"

namespace hvd::common {

UniqueFd create_memory_file(const char* name, std::size_t bytes) {
  UniqueFd file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    if (errno != EFBIG) throw_errno("cannot create shared memory");
    throw std::runtime_error("the limit on file sizes (ulimit -f) forbids " + std::to_string((bytes >> 20) + 1) +
                             " MiB of shared memory; raise it");
  }
  return file;
}

Mapping::Mapping(int fd, std::size_t bytes) {
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) throw_errno("cannot map shared memory");  // NOLINT(performance-no-int-to-ptr)
  bytes_ = {static_cast<std::byte*>(start), bytes};
}

Mapping::~Mapping() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace hvd::common
