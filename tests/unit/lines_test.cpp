#include "launcher/agent/output/line_cutter.hpp"
#include "launcher/driver/output/line_labeller.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

TEST_CASE("lines: only whole ones pass") {
  LineCutter cutter;
  CHECK(cutter.feed("a").empty());
  CHECK(cutter.feed("b\nc\rd") == "ab\nc\r");
  CHECK(cutter.feed("\r").empty());
  CHECK(cutter.holds_whole_line());
  CHECK(cutter.feed("\ne\r") == "d\r\n");
  CHECK(cutter.feed("f") == "e\r");
  CHECK(cutter.feed(std::string(kMaxLineBytes - 1, 'x')).empty());
  CHECK(cutter.feed("x").size() == kMaxLineBytes + 1);
  CHECK_FALSE(cutter.holds_bytes());
}

TEST_CASE("lines: labels do not depend on how the bytes were cut") {
  const std::string bytes = "a\n\nb\r\r\nc\rd";
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    LineLabeller lines;
    std::string text = lines.label(0, ">", bytes.substr(0, cut));
    text += lines.label(0, ">", bytes.substr(cut));
    CHECK(text + lines.end_line() == ">a\n>\n>b\r>\r\n>c\r>d\n");
  }
}

TEST_CASE("lines: another source ends an unfinished line") {
  LineLabeller lines;
  CHECK(lines.label(0, "0:", "a") == "0:a");
  CHECK(lines.label(1, "1:", "b\n") == "\n1:b\n");
  CHECK(lines.label(0, "0:", "c\r") == "0:c\r");
  CHECK(lines.end_line().empty());
  CHECK(lines.fresh_line() == "\n");
  CHECK(lines.fresh_line().empty());
}

TEST_CASE("lines: the tail shows a progress bar's last state") {
  StreamTail tail;
  tail.feed(std::string(100000, '\n') + "10%\r20%\r\n\n");
  tail.feed("Error: boom");
  CHECK(tail.last_lines() == "20%\nError: boom");
}

}  // namespace
}  // namespace hvdrun
