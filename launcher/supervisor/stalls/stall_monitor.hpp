#pragma once

#include <optional>
#include <vector>

#include "launcher/supervisor/generation_context.hpp"
#include "launcher/supervisor/host_query.hpp"
#include "launcher/supervisor/rendezvous/mpi_init_tracker.hpp"
#include "launcher/supervisor/stalls/exited_peer_check.hpp"
#include "launcher/supervisor/stalls/failed_collectives.hpp"
#include "launcher/supervisor/stalls/watchdog.hpp"

namespace hvdrun {

/// Watches a generation for stalls and timeouts. When a check needs them, or for --status or --stacks, it asks the
/// agents for all ranks' states, and then for their stacks. What it finds goes into the generation's failures.
class StallMonitor {
 public:
  /// An agent samples the ranks' CPU time for a part of this.
  static constexpr Seconds kQueryTimeout{0.7};
  static constexpr std::size_t kMaxStacks = 64;
  /// For --stacks.
  static constexpr Seconds kAllStacksTimeout{20};

  explicit StallMonitor(GenerationContext& generation);

  /// These throw ProtocolError.
  void on(int host, const wire::AgentKeepalive& keepalive);
  void on(int host, const wire::RankQueryReply& reply);
  void on(int host, const wire::StackReply& reply);
  void on(int host, const wire::MpiInitStarted& begun);
  void on(int host, const wire::UnknownHeartbeat& unknown);
  void rank_ended(const wire::RankEnded& ended);
  void rank_left_session() { transfers_.rank_departed(generation_.now); }
  void host_lost(int host);

  /// Once per keepalive interval.
  void review();
  /// A ShowStatus follows.
  void ask_status() { is_status_asked_ = true; }
  /// A ShowStacks follows.
  void ask_stacks();
  void advance();
  Seconds next_deadline() const;

  /// A stall or step timeout has failed the generation.
  bool has_timed_out() const { return has_timed_out_; }
  bool is_collecting_stacks() const { return stack_query_.is_open(); }
  /// Writes the timeout's event now, if it still waits for the stacks.
  void record_exceeded_limit();
  /// At the end: warns if there was a step timeout, but no step.
  void warn_if_no_steps();

 private:
  /// --stacks begins with a query of the ranks, which brings Python's stacks up to date.
  enum class AllStacks : std::uint8_t { unasked, asked, querying, collecting };

  Seconds query_due() const { return std::min({watchdog_.query_due(), transfers_.query_due(), step_check_at_}); }
  void begin_query();
  void conclude_query();
  void warn_of_ranks_without_steps(const RankStatuses& views);
  /// `first_wanted` get up to half of `max_stacks`.
  void request_stacks(const std::vector<int>& first_wanted, wire::StackKind kind, Seconds timeout,
                      std::size_t max_stacks = kMaxStacks);
  void check_stacks();
  void show_all_stacks();

  GenerationContext& generation_;
  const Seconds began_ = generation_.now;
  MpiInitTracker mpi_{generation_.placement};
  Watchdog watchdog_{generation_.limits, generation_.placement, began_};
  ExitedPeerCheck transfers_;
  FailedCollectives failed_collectives_{generation_.placement};

  HostQuery rank_query_;
  RankStatuses views_;
  bool is_status_asked_ = false;
  bool is_query_after_failure_ = false;
  HostQuery stack_query_;
  wire::StackKind stack_kind_ = wire::StackKind::main_thread;
  std::vector<wire::RankStack> stacks_;
  AllStacks all_stacks_ = AllStacks::unasked;

  bool has_timed_out_ = false;
  std::optional<ExceededLimit>
      exceeded_;  ///< Until its event is written, which waits if only the stacks can name the culprits.
  Seconds step_check_at_ = kNever;
  bool has_marked_steps_ = false;
  bool has_warned_of_heartbeat_ = false;
};

}  // namespace hvdrun
