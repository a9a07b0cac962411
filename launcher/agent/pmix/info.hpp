// Owners for the PMIx library's C structures.
#pragma once

#include <fmt/core.h>
#include <pmix.h>

#include <span>
#include <stdexcept>
#include <string>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

inline void check_pmix(pmix_status_t status, std::string_view what) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
    throw std::runtime_error(fmt::format("PMIx cannot {}: {}", what, ::PMIx_Error_string(status)));
  }
}

/// An array of pmix_info_t.
class InfoList : NonMovable {
 public:
  ~InfoList() {
    if (array_.array != nullptr) ::PMIx_Data_array_destruct(&array_);
  }

  void add(const char* key, const void* value, pmix_data_type_t type) {
    check_pmix(::PMIx_Info_list_add(list_.get(), key, value, type), "store a setting");
  }
  void add(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add(const char* key, std::uint32_t number) { add(key, &number, PMIX_UINT32); }
  void add(const char* key, bool flag) { add(key, &flag, PMIX_BOOL); }

  /// Converts the list to an array. Call once.
  std::span<pmix_info_t> seal() {
    check_pmix(::PMIx_Info_list_convert(list_.get(), &array_), "store its settings");
    return {static_cast<pmix_info_t*>(array_.array), array_.size};
  }

 private:
  CHandle<void, ::PMIx_Info_list_release> list_{::PMIx_Info_list_start()};
  pmix_data_array_t array_{};
};

}  // namespace hvdrun
