#include "launcher/driver/agent_links.hpp"

namespace hvdrun {

AgentLinks::AgentLinks(EventLoop& loop, ChildReaper& reaper, LoginOptions login, std::uint32_t window)
    : loop_(loop),
      reaper_(reaper),
      mailbox_(loop),
      planner_(std::make_shared<RoutePlanner>(std::move(login))),
      window_(window) {}

void AgentLinks::connect(int index, const Host& host, Link::Listener listener) {
  const CreditWindow bytes(window_, 1);
  auto link = std::make_unique<Link>(loop_, reaper_, planner_, host, std::move(listener));
  entries_[index] = std::make_shared<Entry>(Entry{std::move(link), {bytes, bytes}, {window_, sizeof(protocol::Span)}});
}

void AgentLinks::disconnect(int host) {
  closed_.push_back(std::move(entries_.at(host)->link));
  closed_.back()->mute();
  entries_.erase(host);
  mailbox_.post([this] { closed_.clear(); });
}

void AgentLinks::send(int host, const SharedBytes& frame) {
  const auto found = entries_.find(host);
  if (found != entries_.end() && found->second->link->is_greeted()) found->second->link->send(frame);
}

Callback AgentLinks::credit_for(int host, const wire::Output& output) {
  return [this, host, weak = std::weak_ptr(entries_.at(host)), stream = output.stream, cost = output.cost()] {
    const std::shared_ptr<Entry> entry = weak.lock();
    if (!entry) return;
    const std::uint32_t bytes = entry->output.at(static_cast<std::size_t>(stream)).release(cost, count());
    if (bytes > 0) send(host, wire::OutputCredit{stream, bytes});
  };
}

Callback AgentLinks::credit_for(int host, const wire::TraceChunk& chunk) {
  return [this, host, weak = std::weak_ptr(entries_.at(host)), written = static_cast<std::uint32_t>(chunk.spans.size()),
          receipt_for = chunk.wants_receipt ? std::optional(chunk.worker) : std::nullopt] {
    const std::shared_ptr<Entry> entry = weak.lock();
    if (!entry) return;
    const std::uint32_t spans = entry->spans.release(written, count());
    if (spans > 0 || receipt_for) send(host, wire::TraceCredit{spans, receipt_for});
  };
}

}  // namespace hvdrun
