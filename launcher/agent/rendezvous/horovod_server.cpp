#include "launcher/agent/rendezvous/horovod_server.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/agent/rendezvous/store_packing.hpp"

namespace hvdrun {
namespace {

/// A GET of a missing key waits this long, which spares the client most of its polling.
constexpr std::chrono::seconds kKeyTimeout{1};
constexpr std::chrono::seconds kNoticeInterval{1};
constexpr std::string_view kRejoinPath = "/rank_and_size/";
constexpr std::string_view kArrivalFence = "horovod/arrived";
constexpr std::string_view kNoRank = "-1,-1,-1,-1,-1,-1";

/// Horovod registers through Python's urllib, which would send that to the proxy.
void exempt_loopback_from_proxy(Environment& environment) {
  if (!lookup(environment, "http_proxy") && !lookup(environment, "HTTP_PROXY")) return;
  const std::string exempt = lookup(environment, "no_proxy").value_or(lookup(environment, "NO_PROXY").value_or(""));
  if (exempt != "*") environment["no_proxy"] = exempt + (exempt.empty() ? "" : ",") + "127.0.0.1";
}

}  // namespace

HorovodServer::Client::Client(HorovodServer& owner, int worker)
    : server(owner.agent_.loop, [&owner, worker](const Request& request) { owner.on_request(worker, request); }),
      generation(owner.current_.generation),
      timeout(owner.agent_.loop) {}

void HorovodServer::begin_generation(int generation, std::vector<RankPlace> places, const std::vector<int>& workers) {
  current_ = {generation, std::move(places), workers};
  for (auto& [worker, client] : clients_) {
    if (!client.awaited_key.empty()) release(client, 410);
    retry_held(worker, client);
  }
}

void HorovodServer::add_variables(Environment& environment, int worker) {
  const Client& client = clients_.try_emplace(worker, *this, worker).first->second;
  environment["HOROVOD_GLOO_RENDEZVOUS_ADDR"] = "127.0.0.1";
  environment["HOROVOD_GLOO_RENDEZVOUS_PORT"] = std::to_string(client.server.port());
  if (is_elastic_) environment["HOROVOD_ELASTIC"] = "1";
  exempt_loopback_from_proxy(environment);
}

void HorovodServer::refuse_stopping_workers() {
  for (auto& [worker, client] : clients_) {
    if (client.held && client.held->path.starts_with(kRejoinPath) && !local_workers_.is_active(worker))
      release(client, 200, kNoRank);
  }
}

void HorovodServer::forget(const std::vector<int>& workers) {
  for (const int worker : workers) clients_.erase(worker);
}

void HorovodServer::on_request(int worker, const Request& request) {
  Client& client = clients_.at(worker);
  const std::size_t slash = request.path.find('/', 1);
  if (!request.path.starts_with('/') || slash == std::string::npos || slash + 1 == request.path.size()) {
    return client.server.reply(request, 400);
  }
  if (request.path.starts_with(kRejoinPath)) return on_rejoin(worker, request);
  if (client.generation != current_.generation || !local_workers_.has(worker)) return client.server.reply(request, 410);
  if (request.path.starts_with("/worker_addresses/")) return on_registration(worker, request);
  if (!current_.have_all_arrived) return hold_until_all_arrive(worker, request);
  on_store_request(worker, request, request.path.substr(1, slash - 1), request.path.substr(slash + 1));
}

void HorovodServer::on_rejoin(int worker, const Request& request) {
  Client& client = clients_.at(worker);
  if (!local_workers_.is_active(worker)) return client.server.reply(request, 200, kNoRank);
  const int rank = local_workers_.rank_of(worker);
  const bool leaves = client.generation == current_.generation && client.registration;
  if (leaves || current_.is_over) {
    release(client, 503);
    client.held = request;
    if (!current_.is_over) agent_.send(wire::Rejoining{rank, current_.change_is_due});
    next_notice_.cancel();
    return;
  }
  if (!current_.have_all_arrived) return hold_until_all_arrive(worker, request);
  if (client.generation != current_.generation) {
    client.generation = current_.generation;
    client.uses.clear();
  }
  const RankPlace& place = current_.places.at(rank);
  client.server.reply(request, 200,
                      fmt::format("{},{},{},{},{},{}", rank, current_.places.size(), place.local_rank, place.local_size,
                                  place.cross_rank, place.cross_size));
  note_if_synced();
}

void HorovodServer::on_registration(int worker, const Request& request) {
  Client& client = clients_.at(worker);
  const auto registration = decode_horovod_registration(request.body);
  client.server.reply(request, registration ? 200 : 400);
  if (!registration || !is_elastic_) return;
  client.registration = registration;
  agent_.send(
      wire::WorkerEnteredElasticRun{worker, {.can_shrink = true, .can_grow = true, .holds_state_itself = true}});
  note_if_synced();
}

void HorovodServer::on_store_request(int worker, const Request& request, const std::string& scope,
                                     const std::string& key) {
  Client& client = clients_.at(worker);
  // Two hosts can have one name.
  const int host = scope.starts_with("local_") ? current_.places.at(local_workers_.rank_of(worker)).host : 0;
  const std::string whole_key = fmt::format("{}{}/{}/{}/{}", kPrefix, host, scope, client.uses[scope], key);
  if (request.method == "GET") {
    const auto [entry, is_new] = current_.values.try_emplace(whole_key);
    if (const std::optional<std::string>& value = entry->second) return client.server.reply(request, 200, *value);
    if (is_new) agent_.send(protocol::StoreQuery{whole_key});
    release(client, 503);
    client.held = request;
    client.awaited_key = whole_key;
    return client.timeout.after(kKeyTimeout, [&client] { release(client, 404); });
  }
  if (request.method == "PUT") {
    current_.values[whole_key] = request.body;
    agent_.send(packed({whole_key, request.body}));
  }
  if (request.method == "DELETE") ++client.uses[scope];
  client.server.reply(request, request.method == "PUT" || request.method == "DELETE" ? 200 : 405);
}

void HorovodServer::hold_until_all_arrive(int worker, const Request& request) {
  Client& client = clients_.at(worker);
  release(client, 503);
  client.held = request;
  if (current_.arrived.contains(worker)) return;
  current_.arrived.insert(worker);
  agent_.send(wire::MpiInitStarted{local_workers_.rank_of(worker), true});
  if (current_.arrived.size() == current_.workers.size())
    agent_.send(wire::FenceEnter{.name = std::string(kArrivalFence)});
}

/// Horovod does not report that its state is synced, but syncs it as soon as all workers have registered.
void HorovodServer::note_if_synced() {
  const auto is_in_run = [this](int worker) {
    const auto found = clients_.find(worker);
    return found != clients_.end() && found->second.registration && found->second.generation == current_.generation;
  };
  if (!std::ranges::all_of(current_.workers, is_in_run) || current_.is_synced) return;
  current_.is_synced = true;
  agent_.send(wire::FenceEnter{.name = fmt::format("{}{}", kPrefix, protocol::kSyncedBarrier)});
}

/// Tells rank 0 that the hosts have changed. It repeats, because Horovod drops a notice that comes too early.
void HorovodServer::notify() {
  if (!current_.change_is_due || current_.is_over) return;
  const auto first = clients_.find(current_.workers.front());
  if (first == clients_.end() || !local_workers_.is_active(first->first) || local_workers_.rank_of(first->first) != 0)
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

void HorovodServer::retry_held(int worker, Client& client) {
  const std::optional<Request> request = std::exchange(client.held, std::nullopt);
  if (request) on_request(worker, *request);
}

void HorovodServer::release(Client& client, unsigned status, std::string_view body) {
  if (client.held) client.server.reply(*client.held, status, body);
  client.held.reset();
  client.awaited_key.clear();
  client.timeout.cancel();
}

void HorovodServer::handle(const protocol::StoreEntry& entry) {
  current_.values[entry.key] = entry.value;
  for (auto& [worker, client] : clients_) {
    if (client.awaited_key == entry.key) release(client, 200, entry.value);
  }
}

void HorovodServer::handle(const wire::FenceDone& done) {
  if (done.name != kArrivalFence || current_.is_over) return;
  current_.have_all_arrived = true;
  for (auto& [worker, client] : clients_) {
    retry_held(worker, client);
  }
}

void HorovodServer::handle(const protocol::HostsUpdated& /*due*/) {
  current_.change_is_due = true;
  notify();
}

void HorovodServer::handle(const protocol::GenerationOver& /*over*/) { current_.is_over = true; }

}  // namespace hvdrun
