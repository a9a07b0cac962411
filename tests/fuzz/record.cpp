// A job's record.
#include <array>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/driver/commands/history.hpp"
#include "launcher/history/output_log.hpp"
#include "launcher/os/private_directory.hpp"
#include "launcher/page/page.hpp"
#include "tests/fuzz/targets.hpp"

namespace hvdrun::fuzz {
namespace {

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace

/// The summary, the events, the samples and two files of output, with a form feed between them.
void record(std::string_view bytes) {
  const PrivateDirectory directory(temporary_parents());
  const std::filesystem::path path = std::filesystem::path(directory.path()) / "bcdfghjkmn";
  std::filesystem::create_directory(path);
  std::vector<std::string_view> parts = split(bytes, '\f');
  const std::array names = {kSummaryFile, kEventsFile, kSamplesFile, "output.0", "output.2"};
  parts.resize(names.size());
  for (std::size_t i = 0; i < names.size(); ++i)
    require(replace_file(path / names.at(i), parts[i]) == 0, "the input cannot be stored");

  OutputLogReader reader(path, std::nullopt);
  for (int blocks = 0; reader.read([](wire::Stream, std::string_view) {}); ++blocks)
    require(blocks < 100, "the output does not end");
  std::optional<Record> read;
  try {
    read = Record::read(path);
  } catch (const std::runtime_error&) {
    return;
  }
  require(to_text(parse_summary(to_text(read->summary))) == to_text(read->summary), "a summary changes when written");
  history_document({*read});
  require(history_tables({*read}).find('\x1b') == std::string::npos, "an escape reaches the terminal");
  const std::string page = job_page(*read);
  require(occurrences(page, "</script") == 3 && occurrences(page, "<img") == 0, "text has become markup");
  const std::string_view body =
      std::string_view(page).substr(0, page.rfind("<script>\n/*")).substr(page.find("<body>"));
  require(valid_utf8(body) == body, "the page is not UTF-8");
}

}  // namespace hvdrun::fuzz
