#pragma once

#include <array>
#include <string>
#include <utility>

#include "launcher/cli/option_table.hpp"

namespace hvdrun {

inline constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kExitStatusMeanings = {{
    {"0", "every rank exited 0"},
    {"N, 128+N", "the status or signal of the rank that failed first, or the signal that stopped hvdrun"},
    {"2", "a bad flag, host list or config file"},
    {"124", "a stall, a deadlock, a step timeout or --job-timeout"},
    {"125", "hosts could not be started or were lost, an elastic limit, or input or output failed"},
    {"126, 127", "the program is not executable, or not found"},
}};

/// What follows the flag in a synopsis: " FILE", " [JOB]" or nothing.
std::string value_placeholder(const Option& option);
/// Its help, and its default in brackets.
std::string option_description(const Option& option);

std::string help_text();
/// In horovodrun's "[X] NAME" form.
std::string check_build_text();

}  // namespace hvdrun
