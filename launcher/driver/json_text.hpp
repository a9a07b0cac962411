// nlohmann's header is slow to compile, so only the files that make or read JSON include this.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace hvdrun {

using Json = nlohmann::ordered_json;

/// Users' bytes need not be UTF-8.
inline std::string dump(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace hvdrun
