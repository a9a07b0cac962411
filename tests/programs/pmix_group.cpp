// Does what Open MPI 5 does for a session's communicators and for its error messages. The ranks make a group of all,
// and one of those with an even or with an odd rank, and each logs the groups' context ids.
#include <pmix.h>

#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void require(pmix_status_t status) {
  if (status != PMIX_SUCCESS) throw std::runtime_error(::PMIx_Error_string(status));
}

/// PMIx's results are never freed.
std::size_t context_id_of_new_group(const std::string& name, const std::vector<pmix_proc_t>& members) {
  pmix_info_t wants_id{};
  const bool yes = true;
  require(::PMIx_Info_load(&wants_id, PMIX_GROUP_ASSIGN_CONTEXT_ID, &yes, PMIX_BOOL));
  pmix_info_t* results = nullptr;
  std::size_t count = 0;
  require(::PMIx_Group_construct(name.c_str(), members.data(), members.size(), &wants_id, 1, &results, &count));
  require(::PMIx_Group_destruct(name.c_str(), nullptr, 0));
  for (const pmix_info_t& result : std::span(results, count)) {
    if (std::string_view(result.key) == PMIX_GROUP_CONTEXT_ID) return result.value.data.size;
  }
  throw std::runtime_error("the group has no context id");
}

}  // namespace

int main() try {
  pmix_proc_t self{};
  require(::PMIx_Init(&self, nullptr, 0));
  pmix_proc_t member = self;
  member.rank = PMIX_RANK_WILDCARD;
  pmix_value_t* size = nullptr;
  require(::PMIx_Get(&member, PMIX_JOB_SIZE, nullptr, 0, &size));
  std::vector<pmix_proc_t> everyone;
  std::vector<pmix_proc_t> half;
  for (member.rank = 0; member.rank < size->data.uint32; ++member.rank) {
    everyone.push_back(member);
    if (member.rank % 2 == self.rank % 2) half.push_back(member);
  }
  std::string text = "ids " + std::to_string(context_id_of_new_group("all", everyone));
  text += " " + std::to_string(context_id_of_new_group(self.rank % 2 == 0 ? "even" : "odd", half));
  pmix_info_t entry{};
  require(::PMIx_Info_load(&entry, PMIX_LOG_STDERR, text.c_str(), PMIX_STRING));
  require(::PMIx_Log(&entry, 1, nullptr, 0));
  require(::PMIx_Finalize(nullptr, 0));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
