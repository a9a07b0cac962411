#include "launcher/agent/rendezvous/pmi_server.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "common/text.hpp"
#include "launcher/hosts/host.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxPmiValueBytes = 1024;
constexpr std::size_t kMaxPmiLineBytes = 4096;
constexpr std::string_view kMpichAddressKeys = "-allgather-shm-";
constexpr std::chrono::seconds kLastBarrierTimeout{1};

std::string word_of(const PmiLine& line, std::string_view key) { return lookup(line, key).value_or(""); }

}  // namespace

std::optional<PmiLine> parse_pmi_line(std::string_view line) {
  PmiLine pairs;
  for (const std::string_view word : split_words(line)) {
    const std::size_t equals = word.find('=');
    // A message takes the rest of the line.
    if (word.starts_with("error_msg=") || word.starts_with("message=")) break;
    if (equals == std::string_view::npos) return std::nullopt;
    pairs.emplace(word.substr(0, equals), word.substr(equals + 1));
  }
  return pairs.contains("cmd") ? std::optional(std::move(pairs)) : std::nullopt;
}

std::string pmi_process_mapping(const std::vector<int>& ranks_per_node) {
  std::string text = "(vector";
  for (auto run = ranks_per_node.begin(); run != ranks_per_node.end();) {
    const auto end = std::find_if(run, ranks_per_node.end(), [&](int ranks) { return ranks != *run; });
    text += fmt::format(",({},{},{})", run - ranks_per_node.begin(), end - run, *run);
    run = end;
  }
  return text + ")";
}

PmiServer::PmiServer(const AgentContext& agent, LocalWorkers& local_workers, MpiProcesses& processes)
    : agent_(agent),
      local_workers_(local_workers),
      processes_(processes),
      server_(agent.loop, 2 * kMaxSlotsPerHost,
              {[this](Client client, std::string_view bytes) { on_bytes(client, bytes); },
               [this](Client client) { connections_.erase(client); }}) {}

void PmiServer::add_variables(Environment& environment, int worker) const {
  environment["PMI_PORT"] = fmt::format("127.0.0.1:{}", server_.port());
  environment["PMI_ID"] = std::to_string(worker);
}

void PmiServer::begin_generation(int generation, int node, const std::vector<int>& ranks_per_node,
                                 const std::vector<int>& workers) {
  store_name_ = fmt::format("hvdrun_{}_{}", agent_.job.job_id, generation);
  node_ = node;
  size_ = std::reduce(ranks_per_node.begin(), ranks_per_node.end());
  workers_ = {workers.begin(), workers.end()};
  values_.clear();
  unshared_.clear();
  in_barrier_.clear();
  in_fence_.clear();
  // Without it, MPICH compares the hosts' names.
  if (std::string mapping = pmi_process_mapping(ranks_per_node); mapping.size() < kMaxPmiValueBytes) {
    values_["PMI_process_mapping"] = std::move(mapping);
  }
}

void PmiServer::on_bytes(Client client, std::string_view bytes) {
  connections_.try_emplace(client, agent_.loop);
  std::string& unread = connections_.at(client).unread;
  unread += bytes;
  if (connections_.at(client).is_ahead && unread.size() <= kMaxPmiLineBytes) return;
  for (std::size_t end = unread.find('\n'); end != std::string::npos || unread.size() > kMaxPmiLineBytes;
       end = unread.find('\n')) {
    const std::optional<std::string> reply =
        end <= kMaxPmiLineBytes ? answer_text(client, std::string_view(unread).substr(0, end)) : std::nullopt;
    server_.send(client, reply.value_or("cmd=error rc=-1 msg=hvdrun_does_not_serve_this_request\n"));
    if (!reply) {
      connections_.erase(client);
      return server_.close(client);
    }
    unread.erase(0, end + 1);
  }
}

/// A request to spawn has a block of lines for each program, and only the last block is answered.
std::optional<std::string> PmiServer::answer_text(Client client, std::string_view text) {
  Connection& connection = connections_.at(client);
  if (connection.worker && trim(text) == "mcmd=spawn") connection.spawn.emplace();
  if (!connection.spawn) {
    const std::optional<PmiLine> line = parse_pmi_line(text);
    return line ? answer(client, *line) : std::nullopt;
  }
  PmiLine& block = *connection.spawn;
  const std::string key(text.substr(0, text.find('=')));
  if (key == "totspawns" || key == "spawnssofar") block[key] = trim(text.substr(key.size()));
  if (trim(text) != "endcmd") return "";
  const bool is_last = word_of(block, "totspawns") == word_of(block, "spawnssofar");
  connection.spawn.reset();
  return is_last ? "cmd=spawn_result rc=1 msg=hvdrun_does_not_spawn\n" : "";
}

std::optional<std::string> PmiServer::greet(Client client, const PmiLine& line) {
  const int worker = parse_number<int>(word_of(line, "pmiid")).value_or(-1);
  if (word_of(line, "cmd") != "initack" || !workers_.contains(worker) || !local_workers_.is_active(worker))
    return std::nullopt;
  if (!processes_.admit(local_workers_.rank_of(worker), server_.inode_of(client))) return std::nullopt;
  connections_.at(client).worker = worker;
  return fmt::format("cmd=initack\ncmd=set size={}\ncmd=set rank={}\ncmd=set debug=0\n", size_,
                     local_workers_.rank_of(worker));
}

std::optional<std::string> PmiServer::answer(Client client, const PmiLine& line) {
  Connection& connection = connections_.at(client);
  if (!connection.worker) return greet(client, line);
  if (!workers_.contains(*connection.worker) || !local_workers_.has(*connection.worker)) return std::nullopt;
  const int rank = local_workers_.rank_of(*connection.worker);
  const std::string command = word_of(line, "cmd");
  const std::string key = word_of(line, "key");
  if (command == "init") {
    processes_.initializing(rank);
    return fmt::format("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={}\n",
                       word_of(line, "pmi_version") == "1" ? 0 : -1);
  }
  if (command == "get_maxes")
    return fmt::format("cmd=maxes kvsname_max=256 keylen_max=64 vallen_max={}\n", kMaxPmiValueBytes);
  if (command == "get_appnum") return "cmd=appnum appnum=0\n";
  if (command == "get_universe_size") return fmt::format("cmd=universe_size size={}\n", size_);
  if (command == "get_my_kvsname") return fmt::format("cmd=my_kvsname kvsname={}\n", store_name_);
  if (command == "put") {
    connection.has_addresses = false;
    values_[key] = word_of(line, "value");
    unshared_ += fmt::format("{} {}\n", key, values_[key]);
    return "cmd=put_result rc=0 msg=success\n";
  }
  if (command == "get") {
    connection.has_addresses |= key.starts_with(kMpichAddressKeys);
    if (!values_.contains(key)) return "cmd=get_result rc=-1 msg=not_found value=unknown\n";
    return fmt::format("cmd=get_result rc=0 msg=success value={}\n", values_.at(key));
  }
  if (command == "publish_name" || command == "unpublish_name" || command == "lookup_name") {
    return fmt::format("cmd={}_result info=not_served rc=1 msg=hvdrun_does_not_publish_names\n",
                       command.substr(0, command.find('_')));
  }
  if (command == "finalize") {
    processes_.finalized(rank);
    return "cmd=finalize_ack\n";
  }
  // These two get no immediate reply.
  if (command == "barrier_in") enter_barrier(client);
  if (command == "abort") processes_.aborted(rank, parse_number<int>(word_of(line, "exitcode")).value_or(1), "");
  return command == "barrier_in" || command == "abort" ? std::optional<std::string>("") : std::nullopt;
}

void PmiServer::enter_barrier(Client client) {
  Connection& connection = connections_.at(client);
  if (connection.has_addresses) {
    connection.timeout.after(kLastBarrierTimeout, [this, client, &connection] {
      connection.is_ahead = true;
      server_.send(client, "cmd=barrier_out\n");
    });
  }
  in_barrier_[connection.worker.value()] = client;
  if (in_barrier_.size() < workers_.size()) return;
  in_fence_ = std::move(in_barrier_);
  in_barrier_.clear();
  agent_.send(wire::FenceEnter{.data = std::move(unshared_), .name = std::string(kFence)});
  unshared_.clear();
}

void PmiServer::remove_shared_memory_files() const {
  if (store_name_.empty()) return;
  // MPICH names them by the 32-bit FNV-1a hash of the store's name.
  std::uint32_t hash = 2166136261U;
  for (const unsigned char letter : store_name_) hash = (hash ^ letter) * 16777619U;
  for (const char* kind : {"shm", "vci"}) ::shm_unlink(fmt::format("/mpich_{}_{:x}_{}", kind, hash, node_).c_str());
}

void PmiServer::handle(const wire::FenceDone& done) {
  const std::string lines = wire::joined(done.data);
  for (const std::string_view line : split(lines, '\n')) {
    const std::size_t space = line.find(' ');
    values_[std::string(line.substr(0, space))] = line.substr(space + 1);
  }
  for (const auto& [worker, client] : std::exchange(in_fence_, {})) {
    const auto found = connections_.find(client);
    if (found == connections_.end()) continue;
    Connection& connection = found->second;
    connection.timeout.cancel();
    if (connection.is_ahead) {
      connection.is_ahead = false;
      on_bytes(client, "");
    } else {
      server_.send(client, "cmd=barrier_out\n");
    }
  }
}

}  // namespace hvdrun
