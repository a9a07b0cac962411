#include "worker_runtime/negotiation/negotiation.hpp"

#include <algorithm>
#include <random>

#include "tests/unit/catch.hpp"
#include "worker_runtime/negotiation/fusion.hpp"

namespace hvd::detail {
namespace {

Request tensor(const std::string& name, std::uint64_t count = 1, Kind kind = Kind::allreduce) {
  return {name, {.kind = kind, .tensors = {{DType::float32, count}}}};
}

/// The negotiations of all ranks, with the rounds between them done in memory.
class Ranks {
 public:
  explicit Ranks(int size, std::size_t cache_capacity = 8) {
    for (int rank = 0; rank < size; ++rank) ranks_.emplace_back(rank, size, cache_capacity);
  }

  void submit(int rank, const Request& request) { ranks_[rank].submit(std::make_shared<Request>(request)); }
  void all_submit(const Request& request) {
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) submit(rank, request);
  }

  /// What was agreed, which must be the same everywhere, with "*" first if the coordinator was needed.
  std::string round() {
    std::vector<std::span<std::uint64_t>> all_ready_bits;
    for (Negotiation& rank : ranks_) all_ready_bits.push_back(rank.ready_bits());
    for (const auto& ready_bits : all_ready_bits) {
      REQUIRE(ready_bits.size() == all_ready_bits[0].size());
      std::transform(ready_bits.begin(), ready_bits.end(), all_ready_bits[0].begin(), all_ready_bits[0].begin(),
                     std::bit_and());
    }
    for (const auto& ready_bits : std::span(all_ready_bits).subspan(1))
      std::copy(all_ready_bits[0].begin(), all_ready_bits[0].end(), ready_bits.begin());
    for (Negotiation& rank : ranks_) flags = rank.match_ready_bits();
    if (flags.needs_coordinator) {
      std::vector<std::vector<Request>> requests;
      for (Negotiation& rank : ranks_) requests.push_back(decode_requests(encode(rank.requests())));
      response = decode_response(encode(ranks_[0].decide(requests)));
      for (Negotiation& rank : ranks_) rank.apply(response);
    }
    agreed.clear();
    for (Negotiation& rank : ranks_) agreed.push_back(std::exchange(rank.agreed(), {}));
    for (const auto& own : agreed) REQUIRE(spell(own) == spell(agreed[0]));
    return (flags.needs_coordinator ? "*" : "") + spell(agreed[0]);
  }

  Negotiation::Flags flags;
  Response response;
  std::vector<AgreedList> agreed;

 private:
  static std::string spell(const AgreedList& list) {
    std::string text;
    for (const Agreed& entry : list) {
      const Decision& decision = *entry.decision;
      text += decision.name.empty() ? std::string(name_of(decision.signature.kind)) : decision.name;
      text += decision.error.empty() ? ";" : "!";
    }
    return text;
  }

  std::deque<Negotiation> ranks_;
};

TEST_CASE("negotiation: names match in any order and a repeat skips the coordinator") {
  Ranks ranks(2);
  for (const char* mark : {"*", ""}) {
    ranks.submit(0, tensor("a"));
    ranks.submit(1, tensor("b"));
    CHECK(ranks.round() == mark);
    CHECK(ranks.round().empty());
    CHECK_FALSE(ranks.flags.had_submissions);
    ranks.submit(0, tensor("b"));
    ranks.submit(1, tensor("a"));
    CHECK(ranks.round() == mark + std::string("a;b;"));
  }
}

TEST_CASE("negotiation: a change on one rank evicts the entry and fails everywhere") {
  Ranks ranks(3);
  ranks.all_submit(tensor("a", 5));
  ranks.round();
  for (int rank = 0; rank < 3; ++rank) ranks.submit(rank, tensor("a", rank == 2 ? 7 : 5));
  CHECK(ranks.round() == "*");
  CHECK(ranks.round() == "*a!");
  CHECK(ranks.agreed[1][0].decision->error ==
        "allreduce 'a': the ranks differ in the size (5 on ranks 0-1; 7 on rank 2)");
}

TEST_CASE("negotiation: unnamed operations match by order") {
  Ranks ranks(2);
  ranks.all_submit(tensor("", 3, Kind::allgather));
  CHECK(ranks.round() == "allgather;");
  CHECK(ranks.agreed[1][0].decision->rows == std::vector<std::uint64_t>{3, 3});
  ranks.submit(0, tensor("", 3, Kind::allgather));
  CHECK(ranks.round() == "*");
  ranks.submit(1, tensor("", 4, Kind::allgather));
  ranks.all_submit({});
  CHECK(ranks.round() == "*allgather;barrier;");
  CHECK(ranks.agreed[1][0].decision->rows == std::vector<std::uint64_t>{3, 4});
}

TEST_CASE("negotiation: a joined rank takes part until all have joined") {
  Ranks ranks(2);
  const Request join{.signature = {.kind = Kind::join}};
  ranks.all_submit(tensor("a"));
  ranks.round();
  ranks.submit(1, join);
  ranks.submit(0, tensor("a"));
  ranks.submit(0, tensor("g", 1, Kind::allgather));
  CHECK(ranks.round() == "*g!");
  CHECK(ranks.round() == "*a;");
  CHECK((ranks.agreed[0][0].request && !ranks.agreed[1][0].request));
  ranks.submit(0, join);
  CHECK(ranks.round() == "*join;");
  CHECK(ranks.agreed[1][0].decision->last_to_join == 0);
  ranks.submit(1, {.signature = {.kind = Kind::leave}});
  ranks.round();
  CHECK(ranks.response.leaving_ranks == std::vector{1});
}

/// Six names from each of three ranks, shuffled. Now and then a size changes, on all ranks or on one.
std::vector<std::pair<int, Request>> random_step(std::mt19937& random) {
  std::vector<std::pair<int, Request>> calls;
  for (int name = 0; name < 6; ++name) {
    const std::uint64_t count = random() % 4 / 3;
    for (int rank = 0; rank < 3; ++rank)
      calls.emplace_back(rank, tensor(std::to_string(name), count + random() % 30 / 29));
  }
  std::shuffle(calls.begin(), calls.end(), random);
  return calls;
}

bool answers_its_request(const Agreed& own) {
  const Decision& decision = *own.decision;
  return own.request->name == decision.name &&
         (!decision.error.empty() || own.request->signature == decision.signature);
}

TEST_CASE("negotiation: under any timing each request gets its own decision once") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    Ranks ranks(3, seed % 8);
    for (int step = 0; step < 4; ++step) {
      std::vector<Agreed> decided;
      const auto hold_round = [&] {
        ranks.round();
        decided.insert(decided.end(), ranks.agreed[seed % 3].begin(), ranks.agreed[seed % 3].end());
      };
      for (const auto& [rank, request] : random_step(random)) {
        ranks.submit(rank, request);
        if (random() % 3 == 0) hold_round();
      }
      for (int turn = 0; turn < 12; ++turn) hold_round();
      REQUIRE(decided.size() == 6);
      REQUIRE(std::all_of(decided.begin(), decided.end(), answers_its_request));
    }
  }
}

TEST_CASE("fusion: merges like with like up to the threshold") {
  std::vector<Agreed> agreed;
  const auto add = [&](std::uint64_t count, Op op, Compression compression = Compression::none) {
    const Signature signature{Kind::allreduce, {{DType::float32, count}}, op, 1, 1, compression};
    agreed.push_back({nullptr, boost::make_local_shared<Decision>(Decision{.signature = signature})});
    if (compression != Compression::none) agreed.back().exponents = {0};
  };
  add(10, Op::sum);
  add(10, Op::max);
  add(16, Op::sum);
  add(10, Op::average);
  add(10, Op::sum, Compression::fp16);
  add(10, Op::sum);
  CHECK(plan_batches(agreed, {100, 60}) == BatchList{{{1, 0}}, {{2, 0}}, {{0, 0}, {3, 0}}, {{4, 0}}, {{5, 0}}});
  CHECK(plan_batches(agreed, {0, 60}).size() == 6);
}

}  // namespace
}  // namespace hvd::detail
