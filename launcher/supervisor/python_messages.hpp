#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "launcher/supervisor/generation_context.hpp"

namespace hvdrun {

/// Sees to it that what many Python workers of a generation have to say is shown once.
class PythonMessages {
 public:
  explicit PythonMessages(GenerationContext& generation) : generation_(generation) {}

  /// These throw ProtocolError.
  void on(int host, const wire::PythonNotice& notice);
  void on(int host, const wire::TracebackQuery& query);

 private:
  GenerationContext& generation_;
  std::set<wire::PythonNotice::Kind> shown_;
  std::map<std::uint64_t, int> first_ranks_;  ///< By the traceback's digest.
};

}  // namespace hvdrun
