#include "launcher/page/job_events.hpp"

#include <fmt/core.h>

#include "launcher/hosts/host.hpp"
#include "launcher/page/json_lines.hpp"

namespace hvdrun {
namespace {

class EventReader {
 public:
  using Kind = JobEvents::Incident::Kind;

  explicit EventReader(const Record& record) : started_(record.summary.started), length_(record.seconds()) {}

  void add(const nlohmann::json& event) {
    now_ = std::clamp(event.at("time").get<double>() - started_, now_, length_);
    const auto name = event.at("event").get<std::string>();
    const auto text = [&](const char* field) { return event.at(field).get<std::string>(); };
    if (name == "launch") return launch(event);
    if (name == "message") return events_.messages.push_back({now_, text("text")});
    if (name == "first_steps" && generation_ != nullptr)
      generation_->first_step = std::max(now_ - bounded_number(event.at("seconds")), generation_->launched);
    if (name == "stall" || name == "stall_shutdown" || name == "step_limit") stall(event);
    if (name == "stall_cleared") end_stall(true);
    if (name == "stall_shutdown" || name == "step_limit" || name == "job_timeout" ||
        (name == "rank_exit" && event.at("status").get<double>() != 0 && !event.at("stopped").get<bool>()))
      end_generation();
    if (name == "host_lost" && !event.at("culprits").empty())
      end_generation(bounded_number(event.value("silent_seconds", nlohmann::json(0))));
    if (name == "failure") note(Kind::failure, end_generation(), text("message"));
    if (name == "restart" || name == "resize") restart(name == "restart", event);
    if (name == "checkpoint") note(Kind::checkpoint, now_, text("path"));
    if (name == "goodput") {
      events_.goodput = {bounded_number(event.at("kept_seconds")), bounded_number(event.at("seconds")),
                         event.at("is_exact").get<bool>()};
    }
    add_other(name, event);
  }

  JobEvents finish() && {
    now_ = length_;
    end_generation();
    end_restart();
    std::ranges::stable_sort(events_.incidents, {}, &JobEvents::Incident::begin);
    return std::move(events_);
  }

 private:
  void add_other(const std::string& name, const nlohmann::json& event) {
    const auto text = [&](const char* field) { return event.at(field).get<std::string>(); };
    if (name == "gpu_error" || name == "job_timeout") note(Kind::other, now_, text("message"));
    if (name == "waiting") note(Kind::other, now_, "the job waited for slots: " + text("message"));
    if (name == "checkpoint_failed") note(Kind::other, now_, "a checkpoint failed: " + text("message"));
    if (name == "checkpoint_loaded") note(Kind::other, now_, "the ranks went on from the checkpoint " + text("path"));
    if (name == "host_leaving") note(Kind::other, now_, text("host") + " was told to leave");
    if (name == "signal") note(Kind::other, now_, "hvdrun got " + text("signal"));
  }

  void note(Kind kind, double begin, std::string text) {
    events_.incidents.push_back({kind, begin, begin, std::move(text)});
  }

  void launch(const nlohmann::json& event) {
    std::vector<std::string> names;
    std::vector<int> slots;
    for (int ranks = 0; names.size() < event.at("hosts").size(); ranks += slots.back()) {
      names.push_back(event.at("hosts").at(slots.size()).get<std::string>());
      slots.push_back(static_cast<int>(bounded_number(event.at("slots").at(slots.size()), kMaxRanks - ranks)));
    }
    const auto number = static_cast<int>(bounded_number(event.at("generation"), 1e9));
    if (!events_.generations.empty() && number <= events_.generations.rbegin()->first) return;
    end_generation();
    generation_ = &(events_.generations[number] = {{std::move(names), slots}, now_, std::nullopt, length_});
    is_running_ = true;
  }

  /// Returns when it ended, which may have been before.
  double end_generation(double seconds_ago = 0) {
    end_stall(false);
    if (generation_ == nullptr) return now_;
    if (std::exchange(is_running_, false)) generation_->ended = std::max(now_ - seconds_ago, generation_->launched);
    return generation_->ended;
  }

  void stall(const nlohmann::json& event) {
    if (stall_) return;
    const double earliest = std::max(generation_ != nullptr ? generation_->launched : 0, last_stall_end_);
    note(Kind::stall, std::max(now_ - bounded_number(event.at("seconds")), earliest), event.at("message"));
    stall_ = events_.incidents.size() - 1;
    // The diagnosis is among the last messages, and begins as the event's own does.
    JobEvents::Incident& incident = events_.incidents.back();
    constexpr std::size_t kMessagesSearched = 3;
    const std::size_t count = events_.messages.size();
    for (std::size_t i = count - std::min(count, kMessagesSearched); i < count; ++i) {
      const std::string& text = events_.messages[i].text;
      if (text.starts_with(incident.text + "\n")) incident.details = text.substr(incident.text.size() + 1);
    }
  }

  void end_stall(bool has_cleared) {
    if (!stall_) return;
    events_.incidents[*stall_].end = last_stall_end_ = now_;
    events_.incidents[*stall_].has_cleared = has_cleared;
    stall_.reset();
  }

  void restart(bool is_restart, const nlohmann::json& event) {
    const double ranks = bounded_number(event.at("ranks"));
    const std::string text =
        is_restart ? fmt::format("restart of {} ranks", ranks)
                   : fmt::format("resize from {} to {} ranks", bounded_number(event.at("previous_ranks")), ranks);
    const double begin = end_generation();
    end_restart();
    note(Kind::restart, begin, text);
    if (!is_restart) events_.incidents.back().details = event.at("message");
    restart_ = events_.incidents.size() - 1;
  }

  /// Only once the generation after it has ended is it known whether that has taken any step.
  void end_restart() {
    if (!restart_ || generation_ == nullptr) return;
    JobEvents::Incident& incident = events_.incidents[*restart_];
    incident.end = std::max(generation_->at_work(), incident.begin);
    restart_.reset();
  }

  double started_;
  double length_;
  double now_ = 0;
  JobEvents events_;
  JobEvents::Generation* generation_ = nullptr;  ///< The latest.
  bool is_running_ = false;
  double last_stall_end_ = 0;
  std::optional<std::size_t> stall_;  ///< These two are incidents that are under way.
  std::optional<std::size_t> restart_;
};

}  // namespace

JobEvents JobEvents::read(const Record& record) {
  EventReader reader(record);
  const int damaged =
      read_json_lines(record.path / kEventsFile, [&](const nlohmann::json& event) { reader.add(event); });
  JobEvents events = std::move(reader).finish();
  events.damaged_lines = damaged;
  return events;
}

}  // namespace hvdrun
