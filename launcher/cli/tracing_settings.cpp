#include "launcher/cli/tracing_settings.hpp"

#include "common/text.hpp"

namespace hvdrun {

TracingSettings read_tracing(const OptionValues& values, const Environment& variables) {
  TracingSettings tracing{.timeline_file =
                              lookup(variables, option_named("--timeline-filename").variable).value_or("")};
  const std::string marks = lookup(variables, option_named("--timeline-mark-cycles").variable).value_or("0");
  tracing.wanted.timeline = !tracing.timeline_file.empty();
  // The program then names the files.
  if (tracing.timeline_file == "DYNAMIC") tracing.timeline_file.clear();
  tracing.wanted.cycles = tracing.wanted.timeline && parse_number<int>(marks) > 0;
  tracing.wanted.profile = values.on("--profile");
  tracing.wanted.operator_steps = values.integer("--profile-operators").value_or(0);
  for (const std::string& list : values.all("--profile-skip")) {
    for (const std::string_view word : split(list, ',')) {
      if (!trim(word).empty()) tracing.skipped_words.emplace_back(trim(word));
    }
  }
  return tracing;
}

}  // namespace hvdrun
