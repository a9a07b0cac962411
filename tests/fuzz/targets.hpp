// Each target gives any bytes to one of the parsers, and throws std::logic_error if the outcome breaks a rule. Bad
// input may only cause the parser's documented error.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hvdrun::fuzz {

using Target = void (*)(std::string_view bytes);

/// By name, which is also that of the directory of its seeds.
const std::map<std::string, Target>& targets();

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

void host_list(std::string_view bytes);
void name_ranges(std::string_view bytes);
void allocation(std::string_view bytes);
void command_line(std::string_view bytes);
void config_file(std::string_view bytes);
void ssh_config(std::string_view bytes);
void checkpoint(std::string_view bytes);
void record(std::string_view bytes);

void frames(std::string_view bytes);
void agent_messages(std::string_view bytes);
void pmi_line(std::string_view bytes);
void horovod_registration(std::string_view bytes);
void worker_text(std::string_view bytes);

}  // namespace hvdrun::fuzz
