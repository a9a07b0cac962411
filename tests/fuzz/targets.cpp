#include "tests/fuzz/targets.hpp"

namespace hvdrun::fuzz {

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all = {{"agent_messages", agent_messages},
                                                    {"allocation", allocation},
                                                    {"checkpoint", checkpoint},
                                                    {"command_line", command_line},
                                                    {"config_file", config_file},
                                                    {"frames", frames},
                                                    {"horovod_registration", horovod_registration},
                                                    {"host_list", host_list},
                                                    {"name_ranges", name_ranges},
                                                    {"pmi_line", pmi_line},
                                                    {"record", record},
                                                    {"ssh_config", ssh_config},
                                                    {"worker_text", worker_text}};
  return all;
}

}  // namespace hvdrun::fuzz
