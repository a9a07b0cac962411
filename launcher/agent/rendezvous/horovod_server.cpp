#include "launcher/agent/rendezvous/horovod_server.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/agent/rendezvous/store_packing.hpp"

namespace hvdrun {
namespace {

/// A GET of a missing key waits this long, which spares the client most of its polling.
constexpr std::chrono::seconds kKeyTimeout{1};
constexpr std::chrono::seconds kNoticeInterval{1};
constexpr std::string_view kRejoinPath = "/rank_and_size/";
constexpr std::string_view kArrivalFence = "horovod/arrived";
constexpr std::string_view kNoPlace = "-1,-1,-1,-1,-1,-1";

/// Horovod registers through Python's urllib, which would send that to the proxy.
void exempt_loopback_from_proxy(Environment& environment) {
  if (!lookup(environment, "http_proxy") && !lookup(environment, "HTTP_PROXY")) return;
  const std::string exempt = lookup(environment, "no_proxy").value_or(lookup(environment, "NO_PROXY").value_or(""));
  if (exempt != "*") environment["no_proxy"] = exempt + (exempt.empty() ? "" : ",") + "127.0.0.1";
}

}  // namespace

HorovodServer::Member::Member(HorovodServer& owner, int worker)
    : server(owner.agent_.loop, [&owner, worker](const Request& request) { owner.on_request(worker, request); }),
      generation(owner.current_.generation),
      timeout(owner.agent_.loop) {}

void HorovodServer::begin_generation(int generation, std::vector<RankPlace> places, const std::vector<int>& workers) {
  current_ = {generation, std::move(places), workers};
  for (auto& [worker, member] : members_) {
    if (!member.awaited_key.empty()) release(member, 410);
    retry_held(worker, member);
  }
}

void HorovodServer::add_variables(Environment& environment, int worker) {
  const Member& member = members_.try_emplace(worker, *this, worker).first->second;
  environment["HOROVOD_GLOO_RENDEZVOUS_ADDR"] = "127.0.0.1";
  environment["HOROVOD_GLOO_RENDEZVOUS_PORT"] = std::to_string(member.server.port());
  if (is_elastic_) environment["HOROVOD_ELASTIC"] = "1";
  exempt_loopback_from_proxy(environment);
}

void HorovodServer::refuse_stopping_workers() {
  for (auto& [worker, member] : members_) {
    if (member.held && member.held->path.starts_with(kRejoinPath) && !local_workers_.is_active(worker))
      release(member, 200, kNoPlace);
  }
}

void HorovodServer::forget(const std::vector<int>& workers) {
  for (const int worker : workers) members_.erase(worker);
}

void HorovodServer::on_request(int worker, const Request& request) {
  Member& member = members_.at(worker);
  const std::size_t slash = request.path.find('/', 1);
  if (!request.path.starts_with('/') || slash == std::string::npos || slash + 1 == request.path.size()) {
    return member.server.reply(request, 400);
  }
  if (request.path.starts_with(kRejoinPath)) return on_rejoin(worker, request);
  if (member.generation != current_.generation || !local_workers_.has(worker)) return member.server.reply(request, 410);
  if (request.path.starts_with("/worker_addresses/")) return on_registration(worker, request);
  if (!current_.have_all_arrived) return hold_for_arrival(worker, request);
  on_store_request(worker, request, request.path.substr(1, slash - 1), request.path.substr(slash + 1));
}

void HorovodServer::on_rejoin(int worker, const Request& request) {
  Member& member = members_.at(worker);
  if (!local_workers_.is_active(worker)) return member.server.reply(request, 200, kNoPlace);
  const int rank = local_workers_.rank_of(worker);
  const bool leaves = member.generation == current_.generation && member.registration;
  if (leaves || current_.is_over) {
    release(member, 503);
    member.held = request;
    if (!current_.is_over) agent_.send(wire::Rejoining{rank, current_.change_is_due});
    next_notice_.cancel();
    return;
  }
  if (!current_.have_all_arrived) return hold_for_arrival(worker, request);
  if (member.generation != current_.generation) {
    member.generation = current_.generation;
    member.uses.clear();
  }
  const RankPlace& place = current_.places.at(rank);
  member.server.reply(request, 200,
                      fmt::format("{},{},{},{},{},{}", rank, current_.places.size(), place.local_rank, place.local_size,
                                  place.cross_rank, place.cross_size));
  note_if_synced();
}

void HorovodServer::on_registration(int worker, const Request& request) {
  Member& member = members_.at(worker);
  const auto registration = decode_horovod_registration(request.body);
  member.server.reply(request, registration ? 200 : 400);
  if (!registration || !is_elastic_) return;
  member.registration = registration;
  agent_.send(wire::WorkerInRun{worker, {.can_shrink = true, .can_grow = true, .holds_state_itself = true}});
  note_if_synced();
}

void HorovodServer::on_store_request(int worker, const Request& request, const std::string& scope,
                                     const std::string& key) {
  Member& member = members_.at(worker);
  // Two hosts can have one name.
  const int host = scope.starts_with("local_") ? current_.places.at(local_workers_.rank_of(worker)).host : 0;
  const std::string whole_key = fmt::format("{}{}/{}/{}/{}", kPrefix, host, scope, member.uses[scope], key);
  if (request.method == "GET") {
    const auto [entry, is_new] = current_.values.try_emplace(whole_key);
    if (const std::optional<std::string>& value = entry->second) return member.server.reply(request, 200, *value);
    if (is_new) agent_.send(protocol::StoreQuery{whole_key});
    release(member, 503);
    member.held = request;
    member.awaited_key = whole_key;
    return member.timeout.after(kKeyTimeout, [&member] { release(member, 404); });
  }
  if (request.method == "PUT") {
    current_.values[whole_key] = request.body;
    agent_.send(packed({whole_key, request.body}));
  }
  if (request.method == "DELETE") ++member.uses[scope];
  member.server.reply(request, request.method == "PUT" || request.method == "DELETE" ? 200 : 405);
}

void HorovodServer::hold_for_arrival(int worker, const Request& request) {
  Member& member = members_.at(worker);
  release(member, 503);
  member.held = request;
  if (current_.arrived.contains(worker)) return;
  current_.arrived.insert(worker);
  agent_.send(wire::MpiBegun{local_workers_.rank_of(worker), true});
  if (current_.arrived.size() == current_.workers.size())
    agent_.send(wire::FenceEnter{.name = std::string(kArrivalFence)});
}

/// Horovod does not report that its state is synced, but syncs it as soon as all workers have registered.
void HorovodServer::note_if_synced() {
  const auto is_in_run = [this](int worker) {
    const auto found = members_.find(worker);
    return found != members_.end() && found->second.registration && found->second.generation == current_.generation;
  };
  if (!std::ranges::all_of(current_.workers, is_in_run) || current_.is_synced) return;
  current_.is_synced = true;
  agent_.send(wire::FenceEnter{.name = fmt::format("{}{}", kPrefix, protocol::kSyncedMeeting)});
}

/// Tells rank 0 that the hosts have changed. It repeats, because Horovod drops a notice that comes too early.
void HorovodServer::notify() {
  if (!current_.change_is_due || current_.is_over) return;
  const auto first = members_.find(current_.workers.front());
  if (first == members_.end() || !local_workers_.is_active(first->first) || local_workers_.rank_of(first->first) != 0)
    return;
  if (const auto& listener = first->second.registration) {
    mailbox_.offload(
        [port = listener->port, notice = horovod_notice(listener->key, current_.generation + 1)]() -> Callback {
          send_to_loopback(port, notice);
          return [] {};
        });
  }
  next_notice_.after(kNoticeInterval, [this] { notify(); });
}

void HorovodServer::retry_held(int worker, Member& member) {
  const std::optional<Request> request = std::exchange(member.held, std::nullopt);
  if (request) on_request(worker, *request);
}

void HorovodServer::release(Member& member, unsigned status, std::string_view body) {
  if (member.held) member.server.reply(*member.held, status, body);
  member.held.reset();
  member.awaited_key.clear();
  member.timeout.cancel();
}

void HorovodServer::handle(const protocol::StoreEntry& entry) {
  current_.values[entry.key] = entry.value;
  for (auto& [worker, member] : members_) {
    if (member.awaited_key == entry.key) release(member, 200, entry.value);
  }
}

void HorovodServer::handle(const wire::FenceDone& done) {
  if (done.name != kArrivalFence || current_.is_over) return;
  current_.have_all_arrived = true;
  for (auto& [worker, member] : members_) {
    retry_held(worker, member);
  }
}

void HorovodServer::handle(const protocol::ChangeDue& /*due*/) {
  current_.change_is_due = true;
  notify();
}

void HorovodServer::handle(const protocol::GenerationOver& /*over*/) { current_.is_over = true; }

}  // namespace hvdrun
