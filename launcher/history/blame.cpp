#include "launcher/history/blame.hpp"

namespace hvdrun {
namespace {

/// NVIDIA gives these for a program's own mistakes, such as a bad address, and for a program that is killed.
bool is_xid_of_program(int xid) { return xid == 13 || xid == 31 || xid == 43 || xid == 45; }

}  // namespace

bool BlameCounter::add(const action::LogEvent& event, const RankHosts& hosts) {
  const std::string& kind = event.event;
  if (kind == "failure") return add_culprits(event, hosts, blame::kFailure);
  if (kind == "stall" || kind == "stall_shutdown" || kind == "step_limit")
    return add_culprits(event, hosts, blame::kStall);
  if (kind == "host_lost" || kind == "host_rests") return add(event.field<std::string>("host"), blame::kUnreachable);
  if (kind == "gpu_error" && !is_xid_of_program(event.field<int>("xid")))
    return add(event.field<std::string>("host"), blame::kGpuError);
  if (kind == "stall_cleared") std::erase_if(incidents_, [](const auto& one) { return one.second == blame::kStall; });
  if (kind == "launch") {
    incidents_.clear();
    straggling_hosts_.clear();
  }
  return false;
}

bool BlameCounter::add(const std::string& host, const char* reason) {
  const bool is_new = std::string_view(reason) == blame::kStraggler ? straggling_hosts_.insert(host).second
                                                                    : incidents_.emplace(host, reason).second;
  if (is_new) ++counts_[host][reason];
  return is_new;
}

bool BlameCounter::add_culprits(const action::LogEvent& event, const RankHosts& hosts, const char* reason) {
  std::set<std::string> names;
  for (const int rank : event.field<std::vector<int>>("culprits")) {
    if (hosts.has_rank(rank)) names.insert(hosts.name_of(rank));
  }
  // What all of several hosts do says nothing about any of them.
  if (names.size() > 1 && std::ssize(names) == hosts.host_count()) return false;
  bool has_changed = false;
  for (const std::string& name : names) has_changed |= add(name, reason);
  return has_changed;
}

}  // namespace hvdrun
