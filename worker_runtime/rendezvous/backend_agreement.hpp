// Before any backend is opened, each rank leaves a record in the store. Rank 0 reads them all, and leaves a plan.
#pragma once

#include "worker_runtime/backends/factory.hpp"

namespace hvd::detail {

struct RankRecord {
  std::string version;  ///< Of libhvd.
  std::string host;
  std::string address;      ///< On the way to the store, where that is known.
  std::string unavailable;  ///< Why this rank lacks the preferred backend.
};

/// A line for each member. The first two are the same in every version, so that any two can refuse each other.
std::string to_text(const RankRecord& record);
RankRecord parse_record(std::string_view text);

/// Names the versions and their hosts, if there are several. Otherwise empty.
std::string version_mismatch(const std::vector<RankRecord>& records);

struct BackendAgreement {
  BackendKind backend = BackendKind::solo;
  std::vector<int> hosts;  ///< By rank, an index into the next.
  /// An address that other hosts can use, or else a name.
  std::vector<std::string> host_addresses;
};

struct AgreementRules {
  BackendKind preferred;
  bool is_required = false;  ///< If not, a job in which a rank lacks it takes the portable backend.
  bool needs_hosts = false;
  std::chrono::milliseconds timeout = kNoTimeout;
};

/// Waits for all ranks. They all get the same plan, or the same error.
BackendAgreement agree_on_backend(KeyValueStore& store, int rank, int size, const RankRecord& own,
                                  const AgreementRules& rules, Interruption& interruption);

}  // namespace hvd::detail
