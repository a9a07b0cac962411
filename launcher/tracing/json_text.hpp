// nlohmann's header is slow to compile, so only the files that make or read JSON include this.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

using Json = nlohmann::ordered_json;

/// Users' bytes need not be UTF-8.
inline std::string dump(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

inline void add_fields(Json& object, const action::LogEvent& record) {
  for (const auto& field : record.fields) {
    std::visit([&](const auto& value) { object[field.first] = value; }, field.second);
  }
}

}  // namespace hvdrun
