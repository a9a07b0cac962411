#pragma once

#include <string>

#include "launcher/hosts/host_list.hpp"

/// "ash:2 elm:1".
inline std::string summary(const hvdrun::HostList& list) {
  std::string text;
  for (const hvdrun::Host& host : list.hosts)
    text += (text.empty() ? "" : " ") + host.name + ":" + std::to_string(host.slots);
  return text;
}
