#include "launcher/driver/agent_links.hpp"

namespace hvdrun {

AgentLinks::AgentLinks(EventLoop& loop, ChildReaper& reaper, LoginOptions login, std::uint32_t window)
    : loop_(loop),
      reaper_(reaper),
      mailbox_(loop),
      planner_(std::make_shared<RoutePlanner>(std::move(login))),
      window_(window) {}

void AgentLinks::connect(int index, const Host& host, Link::Listener listener) {
  if (index >= std::ssize(entries_)) entries_.resize(index + 1);
  if (!entries_[index]) ++count_;
  const CreditWindow bytes(window_, 1);
  auto link = std::make_unique<Link>(loop_, reaper_, planner_, host, std::move(listener));
  entries_[index] = std::make_shared<Entry>(Entry{std::move(link), {bytes, bytes}, {window_, sizeof(protocol::Span)}});
}

void AgentLinks::disconnect(int host) {
  entries_[host]->link->mute();
  closed_.push_back(std::move(entries_[host]->link));
  entries_[host].reset();
  --count_;
  mailbox_.post([this] { closed_.clear(); });
}

void AgentLinks::send(int host, const SharedBytes& frame) {
  if (entries_[host] && entries_[host]->link->is_greeted()) entries_[host]->link->send(frame);
}

Callback AgentLinks::credit_for(int host, const wire::Output& output) {
  return [this, host, weak = std::weak_ptr(entries_[host]), stream = output.stream, cost = output.cost()] {
    const std::shared_ptr<Entry> entry = weak.lock();
    const std::uint32_t bytes = entry ? entry->output.at(static_cast<std::size_t>(stream)).repay(cost, count_) : 0;
    if (bytes > 0) send(host, wire::OutputCredit{stream, bytes});
  };
}

Callback AgentLinks::credit_for(int host, const wire::TraceChunk& chunk) {
  return [this, host, weak = std::weak_ptr(entries_[host]), written = static_cast<std::uint32_t>(chunk.spans.size())] {
    const std::shared_ptr<Entry> entry = weak.lock();
    const std::uint32_t spans = entry ? entry->spans.repay(written, count_) : 0;
    if (spans > 0) send(host, wire::TraceCredit{spans});
  };
}

}  // namespace hvdrun
