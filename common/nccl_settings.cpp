#include "common/nccl_settings.hpp"

#include <pwd.h>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvd::common {
namespace {

/// NCCL does not look at HOME.
std::string home_of_account() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? entry.pw_dir : "";
}

}  // namespace

Environment with_nccl_files(Environment variables) {
  const std::optional<std::string> named = lookup(variables, "NCCL_CONF_FILE");
  for (const std::string& path : {named ? *named : home_of_account() + "/.nccl.conf", std::string("/etc/nccl.conf")}) {
    const std::string text = try_read_file(path).value_or("");
    // NCCL trims nothing, so a line that it would not take must not count here either.
    for (const std::string_view line : split(text, '\n')) {
      const std::size_t equals = line.find('=');
      if (equals != std::string_view::npos) variables.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  return variables;
}

}  // namespace hvd::common
