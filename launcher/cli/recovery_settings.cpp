#include "launcher/cli/recovery_settings.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/host.hpp"

namespace hvdrun {
RecoveryRules read_recovery_rules(OptionValues values, const Environment& inherited,
                                  std::vector<std::string>& warnings) {
  RecoveryRules rules{.has_discovery = values.given("--host-discovery-script"),
                      .initial_ranks = values.integer("--num-proc").value_or(0),
                      .max_restarts = values.integer("--max-restarts").value(),
                      .no_restart_statuses = values.integers("--no-restart-on")};
  rules.is_elastic = rules.has_discovery || values.given("--min-np") || values.given("--max-np");
  if (const auto delay = values.number("--restart-delay")) rules.restart_delay = Seconds(*delay);
  for (const int status : rules.no_restart_statuses) {
    if (status < 1 || status > 255)
      throw UsageError(fmt::format("--no-restart-on needs statuses from 1 to 255, not {}", status));
  }
  for (const std::string_view flag : {"--elastic-timeout", "--reset-limit", "--blacklist-cooldown-range"}) {
    if (!values.given(flag) || rules.is_elastic) continue;
    warnings.push_back(fmt::format("{} has no effect without --min-np, --max-np or --host-discovery-script", flag));
  }
  for (const std::string_view flag : {"--restart-delay", "--no-restart-on", "--standby"}) {
    if (values.given(flag) && !rules.can_recover()) {
      warnings.push_back(fmt::format("{} has no effect without --max-restarts or an elastic job", flag));
    }
  }
  if (!rules.is_elastic) return rules;

  const Option& timeout = option_named("--elastic-timeout");
  if (const auto text = lookup(inherited, timeout.variable); text && !values.given(timeout.name())) {
    values.set_from_variable(timeout.name(), timeout.variable, *text);
  }
  rules.slot_wait_timeout = Seconds(values.number(timeout.name()).value());
  rules.min_ranks = values.integer("--min-np").value_or(0);
  rules.max_ranks = values.integer("--max-np").value_or(kMaxRanks);
  rules.reset_limit = values.integer("--reset-limit");
  const std::vector<int> cooldowns = values.integers("--blacklist-cooldown-range");
  rules.min_cooldown = Seconds(cooldowns.at(0));
  rules.max_cooldown = Seconds(cooldowns.at(1));
  return rules;
}

}  // namespace hvdrun
