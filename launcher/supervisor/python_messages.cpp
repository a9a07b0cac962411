#include "launcher/supervisor/python_messages.hpp"
#include "common/text.hpp"

#include <fmt/format.h>

namespace hvdrun {

void PythonMessages::on(int host, const wire::PythonNotice& notice) {
  generation_.expect_own_rank(host, notice.rank);
  if (shown_.contains(notice.kind)) return;
  shown_.insert(notice.kind);
  const std::string who = generation_.placement.rank_label(notice.rank);
  if (notice.kind == wire::PythonNotice::Kind::hook_is_off) {
    return generation_.log(action::Severity::detail,
                           fmt::format("the Python hook is off in {}: {}", who, printable(notice.reason)));
  }
  generation_.log(action::Severity::notice,
                  fmt::format("warning: {} takes optimizer steps without having joined a process group, so it trains "
                              "alone, and the ranks' models differ. Call torch.distributed.init_process_group(); for "
                              "Accelerate without GPUs, pass -x ACCELERATE_USE_CPU=true",
                              who));
}

void PythonMessages::on(int host, const wire::TracebackQuery& query) {
  generation_.expect_own_rank(host, query.rank);
  first_ranks_.try_emplace(query.digest, query.rank);
  generation_.send({host}, wire::TracebackAnswer{query.rank, first_ranks_.at(query.digest)});
}

}  // namespace hvdrun
