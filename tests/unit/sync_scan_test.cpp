#include "launcher/base/usage_error.hpp"
#include "launcher/sync/scan.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

std::string scanned(const std::string& directory, const ScanRules& rules = {}) {
  std::string paths;
  for (const FileEntry& entry : scan_directory(directory, rules)) paths += entry.path + " ";
  return paths;
}

TEST_CASE("sync: an ignore file as editors save it", "[sync]") {
  using namespace std::string_literals;
  const ScratchDirectory directory;
  for (const char* name : {"a", "b", "c"}) directory.write(name, "");
  directory.write(".hvdignore", GENERATE("a\n.*\nb"s,
                                         "\xef\xbb\xbf"
                                         "a\r\n.*\r\nb\r\n"s,
                                         "a \t\r.*\r# caf\xe9\rb\r"s,
                                         "\xff\xfe"
                                         "a\0\r\0\n\0.\0*\0\r\0\n\0b\0"s,
                                         "./a\n.*\n./b\n"s));
  CHECK(scanned(directory.path()) == ". c ");
}

TEST_CASE("sync: a repository's rules count in its subdirectories, but for those that ignore them", "[sync]") {
  const ScratchDirectory directory;
  directory.write(".git/HEAD", "");
  directory.write(".gitignore", "*.o\n/src/data\nbuild\n");
  for (const char* name : {"src/a.o", "src/a.c", "src/data/x", "build/sub/a.o", "build/sub/a.c"})
    directory.write(name, "");
  CHECK(scanned(directory.path() + "/src") == ". a.c ");
  CHECK(scanned(directory.path() + "/build/sub") == ". a.c ");
  directory.write(".gitignore", "*\n*.o\n");
  CHECK(scanned(directory.path() + "/build/sub") == ". a.c ");
}

TEST_CASE("sync: git's rules bring back nothing that hvdrun's ignore, and its other files count", "[sync]") {
  const ScratchDirectory directory;
  for (const char* name : {".ssh/id", "sub/a.yaml", "data/x", "data/.env", "mine", "excluded"})
    directory.write(name, "");
  directory.write(".gitignore", "!.*\n");
  directory.write(".git/info/exclude", "excluded\n");
  directory.write(".git/user", "mine\n");
  directory.write(".hvdignore", "*.yaml\n!data/**\n.env\n.*ignore\n");
  directory.write("sub/.gitignore", "!*.yaml\n");
  directory.write("data/.gitignore", "*\n");
  CHECK(scanned(directory.path(), {.user_ignore_file = directory.path() + "/.git/user"}) == ". data data/x sub ");

  using namespace std::string_literals;
  directory.write(".gitignore", "__pycache__/\nbuild/\n*.log\nwandb/\noutputs/\n.\0e\0n\0v\0\r\0\n\0"s);
  CHECK_MENTIONS(message_of<UsageError>([&] { scanned(directory.path()); }), "mixes UTF-16");
}

TEST_CASE("sync: too many entries are refused, and the store is left out", "[sync]") {
  const ScratchDirectory directory;
  for (const char* name : {"a", "many/1", "many/2", "many/3", "many/4"}) directory.write(name, "");
  CHECK_MENTIONS(message_of<UsageError>([&] { scanned(directory.path(), {.max_entries = 5}); }), "3 files  many");
  CHECK(scanned(directory.path(), {.excluded = directory.path() + "/many"}) == ". a ");
}

}  // namespace
}  // namespace hvdrun
