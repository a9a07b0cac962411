#include "launcher/history/summary.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace hvdrun {
namespace {

template <class Number>
Number number_within(const nlohmann::json& value, double min, double max) {
  const auto number = value.get<double>();
  if (number < min || number > max) throw std::runtime_error("it is damaged: a number is out of range");
  return static_cast<Number>(number);
}

int count_in(const nlohmann::json& value) { return number_within<int>(value, 0, 1e9); }
double time_in(const nlohmann::json& value) { return number_within<double>(value, 0, 1e11); }

}  // namespace

std::string to_text(const Summary& summary) {
  const ProcessIdentity& process = summary.process;
  nlohmann::json document = {{"format", kRecordFormat},
                             {"job", summary.id},
                             {"version", summary.version},
                             {"command", summary.command},
                             {"directory", summary.directory},
                             {"machine", summary.machine},
                             {"process", {{"space", process.space}, {"pid", process.pid}, {"start", process.start}}},
                             {"started", summary.started},
                             {"detached", summary.is_detached},
                             {"launcher", summary.launcher},
                             {"hosts", summary.hosts},
                             {"ranks", summary.ranks},
                             {"blame", summary.blame}};
  if (const auto& end = summary.end)
    document["end"] = {
        {"time", end->time}, {"status", end->status}, {"report", end->report}, {"stopped", end->was_stopped}};
  return document.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Summary parse_summary(std::string_view text) try {
  const auto document = nlohmann::json::parse(text);
  if (const int format = count_in(document.at("format")); format != kRecordFormat)
    throw std::runtime_error(fmt::format("it has format {}, which needs a later hvdrun", format));
  Summary summary;
  document.at("job").get_to(summary.id);
  document.at("version").get_to(summary.version);
  document.at("command").get_to(summary.command);
  document.at("directory").get_to(summary.directory);
  document.at("machine").get_to(summary.machine);
  const nlohmann::json& process = document.at("process");
  process.at("space").get_to(summary.process.space);
  summary.process.pid = count_in(process.at("pid"));
  process.at("start").get_to(summary.process.start);
  summary.started = time_in(document.at("started"));
  document.at("detached").get_to(summary.is_detached);
  document.at("launcher").get_to(summary.launcher);
  document.at("hosts").get_to(summary.hosts);
  summary.ranks = count_in(document.at("ranks"));
  for (const auto& [host, reasons] : document.at("blame").items()) {
    for (const auto& [reason, count] : reasons.items()) summary.blame[host][reason] = count_in(count);
  }
  if (const auto end = document.find("end"); end != document.end()) {
    summary.end = {time_in(end->at("time")), number_within<int>(end->at("status"), 0, 255),
                   end->at("report").get<std::string>(), end->at("stopped").get<bool>()};
  }
  return summary;
} catch (const nlohmann::json::exception&) {
  throw std::runtime_error("it is damaged");
}

}  // namespace hvdrun
