#include "launcher/transport/agent_bundle.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "launcher/os/content_hash.hpp"
#include "launcher/os/plugins.hpp"
#include "launcher/transport/agent_command.hpp"
#include "launcher/wire/greeting.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kInstallScript =
#include "install_agent.inc"
    ;

}  // namespace

const AgentBundle& AgentBundle::get() {
  static const AgentBundle bundle;
  return bundle;
}

AgentBundle::AgentBundle() {
  ContentHash hash;
  const auto add = [&](const std::string& source, const std::string& path) {
    std::string bytes = read_file(source, SIZE_MAX);
    listing_ += fmt::format("{}:{} ", bytes.size(), path);
    hash.add(bytes);
    files_.push_back(share(std::move(bytes)));
  };
  add(local_agent_path(), "bin/hvd-agent");
  for (const Plugin& plugin : {kPmixPlugin, kMpiPlugin}) {
    add(library_directory() / "hvd" / plugin.file, fmt::format("lib/hvd/{}", plugin.file));
  }
  id_ = hash.add(listing_).finish();
}

std::string AgentBundle::install_script(bool distrusts_cache) const {
  utsname system{};
  ::uname(&system);
  return fmt::format("hvd_marker={} hvd_id={} hvd_files={} hvd_platform={} hvd_distrust={}\n{}", wire::kSetupMarker,
                     id_, shell_word(listing_), shell_word(fmt::format("{} {}", system.sysname, system.machine)),
                     distrusts_cache, kInstallScript);
}

}  // namespace hvdrun
