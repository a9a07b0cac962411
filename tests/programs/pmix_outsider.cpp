// Asks the PMIx server for a rank and a fence that lie outside the job, and then meets the other ranks.
#include <pmix.h>

#include <array>
#include <cstdio>

namespace {

void tell(const char* request, pmix_status_t status) {
  std::printf("%s: %s\n", request, status == PMIX_SUCCESS ? "done" : "refused");
}

}  // namespace

int main() {
  pmix_proc_t self{};
  if (::PMIx_Init(&self, nullptr, 0) != PMIX_SUCCESS) return 1;
  pmix_proc_t outsider = self;
  outsider.rank = 1000;
  pmix_value_t* value = nullptr;
  tell("get from an outsider", ::PMIx_Get(&outsider, "address", nullptr, 0, &value));
  const std::array members{self, outsider};
  tell("fence with an outsider", ::PMIx_Fence(members.data(), members.size(), nullptr, 0));
  tell("fence of the job", ::PMIx_Fence(nullptr, 0, nullptr, 0));
  return ::PMIx_Finalize(nullptr, 0) == PMIX_SUCCESS ? 0 : 1;
}
