#include <cstring>
#include <hvd/error.hpp>
#include <random>

#include "tests/unit/catch.hpp"
#include "worker_runtime/progress/progress_writer.hpp"

namespace hvd::detail {
namespace {

Request allreduce_named(const std::string& name) { return {.name = name, .signature = {.kind = Kind::allreduce}}; }

TEST_CASE("progress: pending and finished operations") {
  ProgressWriter writer({});
  GroupProgressWriter world(writer, 0);
  const GroupProgressWriter::Entry first = world.add(allreduce_named("a"));
  world.set_awaited(world.add(allreduce_named(std::string(200, 'x') + ".bias")), true);
  world.add(allreduce_named(""));
  protocol::GroupProgress group = protocol::read_progress(writer.page()).groups.at(0);
  CHECK((group.keys.size() == 3 && !group.in_untimed_wait && group.oldest.at(0).awaited));
  CHECK((group.oldest[0].label.starts_with("allreduce '...xx") && group.oldest[0].label.ends_with("x.bias'")));
  CHECK((group.oldest.at(1).label == "allreduce 'a'" && group.oldest.at(2).label == "an unnamed allreduce"));

  world.remove(first);
  for (const char* name : {"a", "b", "c", "d", "e"}) world.note_finished(allreduce_named(name));
  world.add({.signature = {.kind = Kind::join}});
  const protocol::Progress progress = protocol::read_progress(writer.page());
  CHECK((progress.groups.at(0).keys.size() == 2 && progress.groups[0].in_untimed_wait));
  CHECK((progress.finished.front() == "allreduce 'b'" && progress.finished.back() == "allreduce 'e'"));
}

TEST_CASE("progress: what does not fit is counted") {
  ProgressWriter writer({});
  GroupProgressWriter world(writer, 0);
  std::vector<GroupProgressWriter::Entry> entries(2000);
  for (GroupProgressWriter::Entry& entry : entries) entry = world.add(allreduce_named("a"));
  CHECK(protocol::read_progress(writer.page()).groups.at(0).has_unlisted);
  for (const GroupProgressWriter::Entry entry : entries) world.remove(entry);
  CHECK_FALSE(protocol::read_progress(writer.page()).groups.at(0).has_unlisted);
  CHECK(protocol::read_progress(writer.page()).longest_wait() == nullptr);
}

TEST_CASE("progress: a step that fails keeps the first one's allowance") {
  ProgressWriter writer({});
  writer.begin_step();
  CHECK_THROWS_AS(writer.begin_step(), UsageError);
  writer.end_step(false);
  CHECK(protocol::read_progress(writer.page()).steps.is_first);
  writer.begin_step();
  writer.end_step(true);
  const protocol::StepProgress steps = protocol::read_progress(writer.page()).steps;
  CHECK((!steps.is_first && steps.done == 1 && !steps.current));
}

TEST_CASE("progress: a page of garbage can be read") {
  const common::UniqueFd file = common::create_memory_file("test", sizeof(protocol::ProgressPage));
  const common::Mapping mapping(file.get(), sizeof(protocol::ProgressPage));
  std::minstd_rand random(1);
  for (std::byte& byte : mapping.bytes().first(1 << 20)) byte = static_cast<std::byte>(random());
  for (const protocol::GroupProgress& group : protocol::read_progress(mapping.as<protocol::ProgressPage>()).groups) {
    for (const protocol::PendingOperation& operation : group.oldest)
      CHECK(operation.label.find('\n') == std::string::npos);
  }
}

}  // namespace
}  // namespace hvd::detail
