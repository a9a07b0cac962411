#include "launcher/driver/reports/status_client.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <algorithm>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/driver/reports/status_document.hpp"
#include "launcher/driver/reports/status_socket.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "launcher/tracing/json_text.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::seconds kStatusTimeout{5};

std::vector<std::string> rank_row(const Json& rank) {
  const auto cell = [&](const char* key, const auto& format_value) -> std::string {
    return rank.at(key).is_null() ? "-" : format_value(rank.at(key));
  };
  const auto plain = [](const Json& value) {
    return value.is_string() ? printable(value.get<std::string>()) : dump(value);
  };
  const auto milliseconds = [](double seconds) {
    return seconds < 1 ? fmt::format("{:.3g} ms", seconds * 1000) : duration_text(seconds);
  };
  std::string waits_in = cell("waits_in", plain);
  if (const Json& waited = rank.at("waited_seconds"); !waited.is_null() && waited >= 1) {
    waits_in += " for " + duration_text(waited);
  }
  std::vector<std::string> notes;
  if (rank.at("straggler")) notes.push_back("straggler: busy for " + cell("busy_seconds", milliseconds));
  if (rank.at("holds_limits")) notes.emplace_back("step timeouts paused");
  return {cell("rank", plain),
          cell("host", plain),
          cell("pid", plain),
          cell("state", plain),
          cell("step", plain),
          cell("step_seconds", milliseconds),
          cell("cpu_percent", [](double percent) { return fmt::format("{:.0f}%", percent); }),
          cell("memory_bytes", [](double bytes) { return fmt::format("{:.0f} MiB", bytes / (1 << 20)); }),
          waits_in,
          join(notes, "; ")};
}

std::string command_text(const Json& job) {
  std::vector<std::string> words;
  for (const Json& word : job.at("command")) words.push_back(shell_word(word.get<std::string>()));
  return printable(join(words, " "), 100);
}

/// Empty unless a whole document comes in time.
std::string read_document(const UniqueFd& socket, std::chrono::steady_clock::time_point deadline) {
  std::string document;
  std::array<char, 65536> block{};
  while (socket) {
    pollfd readable{socket.get(), POLLIN, 0};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    ::poll(&readable, 1, static_cast<int>(std::max<long>(left.count(), 0)));
    const ssize_t count = ::read(socket.get(), block.data(), block.size());
    if (count <= 0) break;
    document.append(block.data(), count);
  }
  return Json::accept(document) ? document : "";
}

std::string job_list(const std::map<int, std::string>& documents, bool json) {
  Json jobs = Json::array();
  std::vector<std::vector<std::string>> rows = {{"JOB", "PHASE", "RANKS", "TIME", "COMMAND"}};
  for (const auto& [id, document] : documents) {
    if (document.empty()) {
      jobs.push_back({{"job", id}, {"phase", "unknown"}});
      rows.push_back({std::to_string(id), "unknown", "-", "-", "-"});
      continue;
    }
    Json job = Json::parse(document);
    job["size"] = job.at("ranks").size();
    job.erase("ranks");
    job.erase("format");
    rows.push_back({std::to_string(id), job.at("phase"), dump(job.at("size")), duration_text(job.at("seconds")),
                    command_text(job)});
    jobs.push_back(std::move(job));
  }
  return json ? dump({{"format", kStatusFormat}, {"jobs", jobs}}) + "\n"
              : table(rows) + "hvdrun --status JOB shows a job's ranks.\n";
}

}  // namespace

std::string status_table(const std::string& document) {
  const Json job = Json::parse(document);
  std::vector<std::vector<std::string>> rows = {
      {"RANK", "HOST", "PID", "STATE", "STEP", "STEP TIME", "CPU", "MEMORY", "WAITS IN", ""}};
  for (const Json& rank : job.at("ranks")) rows.push_back(rank_row(rank));
  const Json shortage = job.value("waiting_for_slots", Json());
  return fmt::format("job {}, {} after {}: {}\n{}{}", dump(job.at("job")), job.at("phase").get<std::string>(),
                     duration_text(job.at("seconds")), command_text(job),
                     shortage.is_string() ? "waiting: " + shortage.get<std::string>() + "\n" : "", table(rows));
}

StatusAnswer ask_for_status(const std::string& job, bool json) {
  std::map<int, std::string> sockets = find_status_sockets();
  std::vector<int> ids;
  ids.reserve(sockets.size());
  for (const auto& entry : sockets) ids.push_back(entry.first);
  if (!job.empty()) std::erase_if(sockets, [&](const auto& entry) { return std::to_string(entry.first) != job; });
  if (sockets.empty()) {
    if (ids.empty()) return {"no job of this user's is running on this machine", false};
    return {
        fmt::format("there is no job {}; this user's jobs on this machine are {}", quote(job), fmt::join(ids, ", ")),
        false};
  }

  // All are asked first, so that they survey their ranks at the same time.
  std::map<int, UniqueFd> connections;
  for (const auto& [id, path] : sockets) {
    const std::string stat = try_read_file(fmt::format("/proc/{}/stat", id)).value_or("");
    if (stat.substr(stat.rfind(')') + 1).starts_with(" T")) {
      if (sockets.size() == 1) return {fmt::format("job {} is suspended; fg or SIGCONT resumes it", id), false};
      connections[id] = UniqueFd();
      continue;
    }
    UniqueFd socket = connect_to(path, SOCK_NONBLOCK);
    // A child of the driver has its descriptors for a moment.
    if (socket && peer_of(socket.get()).value_or(ucred{}).pid == id) connections[id] = std::move(socket);
  }
  if (connections.empty()) return {"the job has just ended", false};
  const auto deadline = std::chrono::steady_clock::now() + kStatusTimeout;
  std::map<int, std::string> documents;
  for (const auto& [id, socket] : connections) documents[id] = read_document(socket, deadline);
  if (documents.size() > 1) return {job_list(documents, json)};
  const auto& [id, document] = *documents.begin();
  if (document.empty()) return {fmt::format("job {} does not answer; it may have just ended", id), false};
  return {json ? document : status_table(document)};
}

}  // namespace hvdrun
