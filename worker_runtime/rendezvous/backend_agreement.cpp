#include "worker_runtime/rendezvous/backend_agreement.hpp"

#include <fmt/core.h>

#include <hvd/error.hpp>

#include "common/text.hpp"
#include "worker_runtime/negotiation/mismatch.hpp"
#include "worker_runtime/protocol/codec.hpp"
#include "worker_runtime/rendezvous/sockets.hpp"

namespace hvd::detail {
namespace {

using std::chrono::milliseconds;

/// The first byte of the plan's value, which is the same in every version. An error's text follows, or the plan.
constexpr char kPlan = '+';
constexpr char kUsageError = 'U';
constexpr char kPeerLost = 'P';

std::string record_key(int rank) { return fmt::format("rank/{}", rank); }

double seconds_in(milliseconds time) { return std::chrono::duration<double>(time).count(); }

std::vector<RankRecord> read_records(KeyValueStore& store, int size, milliseconds timeout, Interruption& interruption,
                                     std::vector<int>& missing) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (int rank = 0; rank < size; ++rank) store.prefetch(record_key(rank));
  std::vector<RankRecord> records;
  for (int rank = 0; rank < size; ++rank) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    const std::optional<std::string> text = store.get(record_key(rank), left, interruption);
    if (!text) missing.push_back(rank);
    records.push_back(parse_record(text.value_or("")));
  }
  return records;
}

/// Containers on several machines can have one name, so the address counts too.
void find_hosts(const std::vector<RankRecord>& records, BackendAgreement& plan) {
  std::map<std::pair<std::string, std::string>, int> index_of;
  for (const RankRecord& record : records) {
    const auto [entry, is_new] = index_of.try_emplace({record.host, record.address}, static_cast<int>(index_of.size()));
    const bool is_usable = !record.address.empty() && !is_loopback(record.address);
    if (is_new) plan.host_addresses.push_back(is_usable ? record.address : record.host);
    plan.hosts.push_back(entry->second);
  }
}

std::string make_plan(KeyValueStore& store, int size, const AgreementRules& rules, Interruption& interruption) {
  std::vector<int> missing;
  const std::vector<RankRecord> records = read_records(store, size, rules.timeout, interruption, missing);
  if (!missing.empty()) {
    return fmt::format("{}{} did not open a session within {} s", kPeerLost, describe_ranks(missing),
                       seconds_in(rules.timeout));
  }
  if (const std::string mismatch = version_mismatch(records); !mismatch.empty()) return kUsageError + mismatch;
  BackendAgreement plan{.backend = rules.preferred};
  const auto lacks_it = [](const RankRecord& record) { return !record.unavailable.empty(); };
  if (const auto lacking = std::find_if(records.begin(), records.end(), lacks_it); lacking != records.end()) {
    if (rules.is_required) {
      return fmt::format("{}{} was asked for, but libhvd cannot use it on {}: {}", kUsageError,
                         name_of(rules.preferred), lacking->host, lacking->unavailable);
    }
    plan.backend = kPortableBackend;
  }
  if (rules.needs_hosts) find_hosts(records, plan);
  return kPlan + protocol::encode(plan);
}

}  // namespace

std::string to_text(const RankRecord& record) {
  return fmt::format("{}\n{}\n{}\n{}\n", record.version, common::printable(record.host), record.address,
                     common::printable(record.unavailable, 1000));
}

RankRecord parse_record(std::string_view text) {
  const std::vector<std::string_view> pieces = common::split(text, '\n');
  std::vector<std::string> lines(pieces.begin(), pieces.end());
  lines.resize(4);
  return {lines[0], lines[1], lines[2], lines[3]};
}

std::string version_mismatch(const std::vector<RankRecord>& records) {
  std::vector<RankValue> versions;
  versions.reserve(records.size());
  for (const RankRecord& record : records)
    versions.push_back({static_cast<int>(versions.size()), record.version, record.host});
  const std::string sides = describe_sides(versions);
  if (sides.empty()) return "";
  return fmt::format("the ranks have different versions of libhvd ({}). Install one version on all hosts", sides);
}

BackendAgreement agree_on_backend(KeyValueStore& store, int rank, int size, const RankRecord& own,
                                  const AgreementRules& rules, Interruption& interruption) {
  std::optional<std::string> text;
  if (rank == 0) {
    store.put(record_key(rank), to_text(own));
    text = make_plan(store, size, rules, interruption);
    store.put("plan", *text);
  } else {
    // Rank 0 knows who is missing, so its time should run out first, even if it has started late.
    text = store.ask_rank_0(record_key(rank), to_text(own), "plan", 2 * rules.timeout, interruption);
  }
  if (!text || text->empty())
    throw PeerLostError(fmt::format("rank 0 did not open a session within {} s", seconds_in(rules.timeout)));
  if (text->front() == kPeerLost) throw PeerLostError(text->substr(1));
  if (text->front() != kPlan) throw UsageError(text->substr(1));
  return protocol::decode<BackendAgreement>(text->substr(1));
}

}  // namespace hvd::detail
