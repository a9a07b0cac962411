// usage: pmix_fence BYTES
// Each rank publishes that many random bytes, and checks that one fence has brought it those of all others.
#include <pmix.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>

namespace {

void check(pmix_status_t status) {
  if (status != PMIX_SUCCESS) throw std::runtime_error(::PMIx_Error_string(status));
}

std::string bytes_of(pmix_rank_t rank, std::size_t count) {
  std::mt19937 random(rank);
  std::string bytes(count, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
  return bytes;
}

pmix_info_t flag(const char* key) {
  pmix_info_t info{};
  const bool yes = true;
  check(::PMIx_Info_load(&info, key, &yes, PMIX_BOOL));
  return info;
}

/// Asks no other host for it. The value is never freed.
const pmix_value_t& known(pmix_proc_t owner, pmix_rank_t rank, const char* key) {
  const pmix_info_t locally = flag(PMIX_IMMEDIATE);
  pmix_value_t* value = nullptr;
  owner.rank = rank;
  check(::PMIx_Get(&owner, key, &locally, 1, &value));
  return *value;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: pmix_fence BYTES");
  pmix_proc_t self{};
  check(::PMIx_Init(&self, nullptr, 0));
  std::string own = bytes_of(self.rank, std::stoul(argv[1]));
  pmix_value_t published{.type = PMIX_BYTE_OBJECT, .data = {.bo = {own.data(), own.size()}}};
  check(::PMIx_Put(PMIX_GLOBAL, "bytes", &published));
  check(::PMIx_Commit());
  const pmix_info_t collecting = flag(PMIX_COLLECT_DATA);
  check(::PMIx_Fence(nullptr, 0, &collecting, 1));
  const pmix_rank_t size = known(self, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE).data.uint32;
  for (pmix_rank_t rank = 0; rank < size; ++rank) {
    const pmix_byte_object_t& got = known(self, rank, "bytes").data.bo;
    if (std::string_view(got.bytes, got.size) != bytes_of(rank, own.size())) throw std::runtime_error("wrong bytes");
  }
  std::printf("has the bytes of %u ranks\n", size);
  check(::PMIx_Finalize(nullptr, 0));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
