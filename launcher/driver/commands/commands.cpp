#include "launcher/driver/commands/commands.hpp"

#include "launcher/base/exit_status.hpp"
#include "launcher/driver/commands/attach.hpp"
#include "launcher/driver/commands/history.hpp"
#include "launcher/driver/commands/status.hpp"
#include "launcher/driver/output/printing.hpp"
#include "launcher/page/page.hpp"

namespace hvdrun {

int look_at_jobs(const Settings& settings, const Environment& inherited) try {
  const RecordPlaces places(inherited);
  if (settings.mode == Mode::history) {
    const auto warn = [](const std::string& problem) { print_to_stderr("warning: " + problem); };
    const std::vector<Record> records = read_records(places, warn);
    return print(settings.json ? history_document(records) : history_tables(records));
  }
  if (settings.mode == Mode::attach)
    return attach_to(find_job(settings.job, places).record(), settings.shows_all_output);
  if (settings.mode == Mode::stop) return stop_job(find_job(settings.job, places));
  if (settings.mode == Mode::report) return print(job_page(find_job(settings.job, places).record()));
  const std::vector<RunningJob> jobs = choose_running_jobs(settings.job, places);
  if (settings.mode == Mode::stacks) return print(ask_for_stacks(jobs));
  return settings.watches ? watch_status(jobs, places) : print(ask_for_status(jobs, settings.json));
} catch (const JobUnavailable& error) {
  print_to_stderr(error.what());
  return exit_status::kNoSuchJob;
}

}  // namespace hvdrun
