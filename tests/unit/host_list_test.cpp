#include "launcher/hosts/host_list.hpp"

#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/placement.hpp"
#include "launcher/hosts/text_file.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/host_summary.hpp"

namespace hvdrun {
namespace {

HostList hostfile(const std::string& bytes, HostListRules rules = {}) {
  HostListBuilder builder("the hostfile", rules);
  builder.add_text(normalize_text(bytes), "hosts", true);
  return std::move(builder).finish();
}

std::string widened(std::string_view ascii, std::size_t width, bool big_endian) {
  std::string bytes;
  for (const char letter : ascii) {
    std::string unit(width, '\0');
    unit[big_endian ? width - 1 : 0] = letter;
    bytes += unit;
  }
  return bytes;
}

TEST_CASE("hosts: every dialect reads the same") {
  for (const char* text :
       {"ash slots=2\nelm slots=1\n", "ash:2\nelm", "ash : 2, elm: 1,", "ash\nelm\nASH\n", "ash 2\nelm 1",
        "ash,elm,ash", "\n# note\n\tash\tSlots = 2 MAX_SLOTS=8# x\n\nelm count=1",
        "ash max-slots=2\nelm cpu=1\noak slots=0", "ash 2 gpu.q@ash UNDEFINED\nelm 1 gpu.q@elm 0,0:0,1",
        "ash 2 all.q\nelm 1 batch <NULL>", "ash 2 port = 7\nelm"}) {
    INFO(text);
    CHECK(summary(hostfile(text)) == "ash:2 elm:1");
  }
}

TEST_CASE("hosts: files as people save them") {
  const std::string dos = "ash slots=2\r\nelm slots=1\r\n";
  for (const std::string& bytes : {dos, "\xef\xbb\xbf" + dos, "\xff\xfe" + widened(dos, 2, false),
                                   "\xfe\xff" + widened(dos, 2, true), widened(dos, 2, false), widened(dos, 2, true),
                                   widened(dos, 4, false), dos + "\x1a", std::string("ash slots=2\relm\r"),
                                   std::string("ash\xc2\xa0slots=2 # caf\xe9\n\xef\xbb\xbf"
                                               "elm")}) {
    CHECK(summary(hostfile(bytes)) == "ash:2 elm:1");
  }
  CHECK(normalize_text(std::string("\xff\xfe\xe9\x00\x3d\xd8\x00\xde", 8)) == "\xc3\xa9\xf0\x9f\x98\x80");
}

TEST_CASE("hosts: ranges and addresses") {
  CHECK(summary(hostfile("g[09-10,15]:2")) == "g09:2 g10:2 g15:2");
  CHECK(summary(hostfile("r[1-2]n[9-10].x,b")) == "r1n9.x:1 r1n10.x:1 r2n9.x:1 r2n10.x:1 b:1");
  CHECK(summary(hostfile("10.0.0.[1-2]:3")) == "10.0.0.1:3 10.0.0.2:3");
  CHECK(summary(hostfile("[fd00::1]:4\nfd00::2:4\nann@[::1] slots=2")) == "fd00::1:4 fd00::2:4:1 ::1:2");
}

TEST_CASE("hosts: settings") {
  const HostList list = hostfile("ann@ash:3 gpus=0,0,1 address=10.0.0.4 wdir='/my data', ash port=2222 username=bob");
  CHECK(list.hosts ==
        std::vector<Host>{{"ash", 3, "ann", {}, {0, 0, 1}, "10.0.0.4", "/my data"}, {"ash", 1, "bob", 2222}});
  CHECK(summary(hostfile("ash\nash port=2222", {.default_port = 2222})) == "ash:2");
  CHECK(summary(hostfile("ash\nelm:1", {.default_slots = 4})) == "ash:4 elm:1");
  CHECK(summary(hostfile("ash:2\nash:2", {.repeats_add_up = false})) == "ash:2");
}

TEST_CASE("hosts: warnings") {
  CHECK(hostfile("ash\nash\nash:2\nelm slots=22").warnings.empty());
  CHECK_MENTIONS(hostfile("ash:2\nash:2").warnings.at(0), "hosts:2: ash is listed again");
  CHECK_MENTIONS(hostfile("ash:2 binding=user:0").warnings.at(0), "binding= is ignored");
  CHECK(hostfile("ash:2 ifhn=10.0.0.4").hosts.at(0).address == "10.0.0.4");
  CHECK_MENTIONS(hostfile("ash:2222").warnings.at(0), "port=2222");
}

TEST_CASE("hosts: an error gives the place, the text and the accepted forms") {
  for (const char* line : {"elm lots=8",
                           "elm slots=two",
                           "elm slots=-1",
                           "elm slots=",
                           "elm:",
                           "elm:70000",
                           "elm:2:3",
                           "elm:2 slots=3",
                           "elm slots=4 max_slots=2",
                           "elm oak",
                           "elm 4 oak 2",
                           "elm port=0",
                           "4",
                           "elm[3-1]",
                           "elm[1-",
                           "elm[]",
                           "elm[a-b]",
                           "elm]",
                           "elm[1-999999999999]",
                           "elm gpus=a",
                           "a[1-9999]b[1-9999]",
                           "elm address=oak",
                           "bob@ash",
                           "elm wdir='x",
                           "=4",
                           "[fd00::1]x"}) {
    const std::string message = message_of<UsageError>([&] { hostfile(std::string("ann@ash\n\n") + line); });
    CHECK_MENTIONS(message, "hosts:3: ");
    CHECK_MENTIONS(message, line);
    CHECK_MENTIONS(message, "Accepted forms");
  }
  CHECK_MENTIONS(message_of<UsageError>([] { hostfile("elm lots=8"); }), "Did you mean slots?");
  CHECK_MENTIONS(message_of<UsageError>([] { hostfile(std::string(300, 'a')); }), "at most 253");
  CHECK_MENTIONS(message_of<UsageError>([] { hostfile("# nothing"); }), "lists no host");
}

TEST_CASE("hosts: a name can become neither an option nor a command") {
  for (const char* line : {"-oProxyCommand=x", "-F", "a;id", "$(id)", "`id`", "a|b", "a'b", "a%h", "-l@ash", "a;b@ash",
                           "ash user=-x", "ann@-x", "::1%$(id)", "a\x1b[2J", "../a"}) {
    INFO(line);
    CHECK_THROWS_AS(hostfile(line), UsageError);
  }
}

TEST_CASE("placement: Horovod's local and cross ranks") {
  CHECK(rank_places(std::vector{2, 1, 3}) ==
        std::vector<RankPlace>{
            {0, 0, 2, 0, 3}, {0, 1, 2, 0, 2}, {1, 0, 1, 1, 3}, {2, 0, 3, 2, 3}, {2, 1, 3, 1, 2}, {2, 2, 3, 0, 1}});
}

TEST_CASE("placement: hosts fill in order") {
  const Placement placement(hostfile("a:2,b:2,c:2"), 3);
  CHECK(placement.ranks_per_host() == std::vector{2, 1});
  CHECK(placement.rank_label(2) == "rank 2 on b");
  CHECK(Placement(hostfile("a:2,b:2"), std::nullopt).rank_count() == 4);
  const std::string message = message_of<UsageError>([] { Placement(hostfile("a:4,b"), 8); });
  CHECK_MENTIONS(message, "8 ranks, but the hostfile has only 5 slots");
  CHECK_MENTIONS(message, "Open MPI");
  CHECK_THROWS_AS(Placement(hostfile("a[1-1000]:60000"), std::nullopt), UsageError);
}

}  // namespace
}  // namespace hvdrun
