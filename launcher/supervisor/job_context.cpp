#include "launcher/supervisor/job_context.hpp"

namespace hvdrun {

JobContext::JobContext(const JobPlan& job_plan)
    : plan(job_plan),
      hosts(plan.recovery.is_elastic ? plan.listed : plan.placement.hosts()),
      links(hosts.size(), plan.limits) {}

void JobContext::connect(int host) {
  links.set(host, LinkState::opening);
  actions_.emplace_back(action::Connect{host});
}

void JobContext::send(std::vector<int> to, wire::ToAgent message) {
  std::erase_if(to, [this](int host) { return links[host] != LinkState::open; });
  if (!to.empty()) actions_.emplace_back(action::Send{std::move(to), std::move(message)});
}

void JobContext::disconnect(int host) {
  if (links[host] == LinkState::closed) return;
  links.set(host, LinkState::closed);
  actions_.emplace_back(action::Disconnect{host});
}

}  // namespace hvdrun
