#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <hvd/error.hpp>
#include <numeric>
#include <set>

#include "common/files.hpp"
#include "tests/unit/catch.hpp"
#include "worker_runtime/elastic/permutation.hpp"
#include "worker_runtime/elastic/tracked_variables.hpp"
#include "worker_runtime/protocol/commit_store.hpp"

namespace hvd::detail {
namespace {

protocol::StoreFiles copy_of(const protocol::StoreFiles& files) {
  return {common::duplicate(files[0].get()), common::duplicate(files[1].get()), common::duplicate(files[2].get())};
}

protocol::Stamp newest_in(const protocol::StoreFiles& files) {
  const std::vector<protocol::HeldCommit> commits = protocol::read_commits(files);
  return commits.empty() ? protocol::Stamp{} : commits.front().stamp;
}

std::size_t size_of_commit(std::uint64_t number) { return 1'000'000 + number % 7 * 100'000; }

[[noreturn]] void commit_for_ever(protocol::StoreFiles files) {
  protocol::CommitStore store(std::move(files));
  for (std::uint64_t number = store.stamp().value_or(protocol::Stamp{}).commits + 1;; ++number) {
    store.begin_draft();
    const std::span<std::byte> draft = store.add_part(protocol::kSharedPart, size_of_commit(number));
    std::fill(draft.begin(), draft.end(), static_cast<std::byte>(number));
    store.publish({3, number}, 0, 0);
  }
}

TEST_CASE("commits: SIGKILL at any point leaves a whole one") {
  const protocol::StoreFiles files = protocol::create_store_files();
  CHECK(protocol::read_commits(files).empty());
  for (int round = 0; round < 30; ++round) {
    const auto before = newest_in(files);
    const pid_t writer = ::fork();
    REQUIRE(writer >= 0);
    if (writer == 0) commit_for_ever(copy_of(files));
    while (newest_in(files) <= before) ::sched_yield();
    ::kill(writer, SIGKILL);
    ::waitpid(writer, nullptr, 0);

    const protocol::CommitStore store(copy_of(files));
    const protocol::Stamp stamp = store.stamp().value();
    const std::span<std::byte> bytes = store.committed();
    CHECK((stamp.synced_in == 3 && stamp == newest_in(files) && bytes.size() == size_of_commit(stamp.commits)));
    CHECK(std::count(bytes.begin(), bytes.end(), static_cast<std::byte>(stamp.commits)) == std::ssize(bytes));
  }
}

TEST_CASE("commits: a pinned one stays whole while the worker goes on") {
  const protocol::StoreFiles files = protocol::create_store_files();
  const pid_t writer = ::fork();
  REQUIRE(writer >= 0);
  if (writer == 0) commit_for_ever(copy_of(files));
  for (int whole = 0; whole < 20;) {
    const protocol::Stamp stamp = newest_in(files);
    protocol::pin_commit(files, stamp);
    if (!protocol::read_part(files, {.stamp = stamp}, 1)) continue;
    while (newest_in(files).commits < stamp.commits + 4) ::sched_yield();
    CHECK((protocol::read_part(files, {.stamp = stamp}, SIZE_MAX) ==
           std::string(size_of_commit(stamp.commits), static_cast<char>(stamp.commits))));
    ++whole;
  }
  ::kill(writer, SIGKILL);
  ::waitpid(writer, nullptr, 0);
}

TEST_CASE("commits: the newest complete one is chosen, and never one of a host that was away") {
  const auto held = [](int generation, std::uint64_t number, int rank) {
    return protocol::HeldCommit{{generation, number}, 2, 0, {{protocol::kSharedPart, 8}, {rank, 4}}};
  };
  std::vector<std::vector<protocol::HeldCommit>> by_holder = {
      {held(0, 5, 0), held(0, 5, 1)}, {held(1, 9, 0), held(1, 8, 0)}, {held(1, 8, 1)}};
  protocol::CommitChoice choice = protocol::choose_commit(by_holder).value();
  CHECK((choice.commit.stamp == protocol::Stamp{1, 8} && choice.holders == std::vector{1, 1, 2}));
  by_holder.pop_back();
  choice = protocol::choose_commit(by_holder).value();
  CHECK((choice.commit.stamp == protocol::Stamp{1, 9} && !choice.commit.is_complete()));
}

TEST_CASE("commits: a later generation beats more commits") {
  CHECK(protocol::Stamp{2, 5} > protocol::Stamp{1, 6});
  CHECK(protocol::Stamp{0, 1} > protocol::Stamp{-1, 1});
}

TEST_CASE("state: a commit of other variables is refused, and changes nothing") {
  const auto tracking = [](std::initializer_list<std::pair<const char*, std::string*>> fixed) {
    TrackedVariables variables;
    for (const auto& entry : fixed)
      variables.add(entry.first, {[text = entry.second] { return std::as_writable_bytes(std::span(*text)); }});
    return variables;
  };
  std::string a = "ab";
  std::string b = "cd";
  std::string longer = "efg";
  TrackedVariables saved = tracking({{"a", &a}, {"b", &b}});
  std::vector<std::byte> block(saved.saved_bytes());
  saved.save(block);
  a = "xx";
  CHECK_MENTIONS(message_of<UsageError>([&] { tracking({{"a", &a}}).load(block); }), "'b' is in the commit");
  CHECK_MENTIONS(message_of<UsageError>([&] {
                   tracking({{"a", &a}, {"b", &b}, {"c", &b}}).load(block);
                 }),
                 "'c' is not in");
  CHECK_MENTIONS(message_of<UsageError>([&] {
                   tracking({{"a", &a}, {"b", &longer}}).load(block);
                 }),
                 "has 3 bytes here, and 2");
  CHECK_MENTIONS(message_of<UsageError>([&] { saved.add("a", {}); }), "tracks 'a' already");
  CHECK(a == "xx");
  saved.load(block);
  CHECK(a == "ab");
}

template <class T>
TrackedBytes tracked(std::vector<T>& values, std::size_t most_bytes = 1000) {
  const auto resize = [&values, most_bytes](std::size_t bytes) {
    if (bytes > most_bytes) throw std::length_error("no room");
    values.resize(bytes / sizeof(T));
  };
  return {.view = [&values] { return std::as_writable_bytes(std::span(values)); },
          .resize = resize,
          .element_bytes = sizeof(T)};
}

TEST_CASE("state: a commit that does not fit a later vector changes no earlier one") {
  const auto tracking = [](TrackedBytes first, TrackedBytes second) {
    TrackedVariables variables;
    variables.add("a", std::move(first));
    variables.add("b", std::move(second));
    return variables;
  };
  std::vector<int> a = {1, 2, 3};
  std::vector<float> b(GENERATE(3, 4));
  const TrackedVariables saved = tracking(tracked(a), tracked(b));
  std::vector<std::byte> block(saved.saved_bytes());
  saved.save(block);
  a = {7};
  b = {8};
  std::vector<double> doubles = {9};
  CHECK_MENTIONS(message_of<UsageError>([&] { tracking(tracked(a), tracked(doubles)).load(block); }),
                 "'b' has another type");
  CHECK_THROWS_AS(tracking(tracked(a), tracked(b, 4)).load(block), std::length_error);
  CHECK((a == std::vector{7} && b == std::vector{8.0F} && doubles == std::vector{9.0}));
  saved.load(block);
  CHECK(a == std::vector{1, 2, 3});
}

TEST_CASE("sampler: each epoch is a permutation of its own") {
  for (const std::uint64_t count : {1, 2, 3, 16, 17, 1000, 4097}) {
    std::set<std::vector<std::uint64_t>> orders;
    for (std::uint64_t epoch = 0; epoch < 4; ++epoch) {
      std::vector<std::uint64_t> order;
      for (std::uint64_t index = 0; index < count; ++index)
        order.push_back(shuffled(index, count, epoch / 2, epoch % 2));
      const std::set<std::uint64_t> distinct(order.begin(), order.end());
      CHECK((distinct.size() == count && *distinct.rbegin() == count - 1));
      orders.insert(order);
    }
    CHECK((count < 16 || orders.size() == 4));
  }
}

TEST_CASE("sampler: a batch is drawn from the whole set") {
  double sum = 0;
  for (std::uint64_t index = 0; index < 1000; ++index) sum += static_cast<double>(shuffled(index, 60'000, 0, 0));
  CHECK(std::abs(sum / 1000 - 30'000) < 2'000);
}

}  // namespace
}  // namespace hvd::detail
