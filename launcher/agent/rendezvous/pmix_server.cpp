#include "launcher/agent/rendezvous/pmix_server.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "common/text.hpp"
#include "launcher/agent/rendezvous/pmix_info.hpp"
#include "launcher/agent/rendezvous/pmix_requests.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

pmix_proc_t process_in(const std::string& job_namespace, int rank) {
  pmix_proc_t process{};
  job_namespace.copy(process.nspace, PMIX_MAX_NSLEN);
  process.rank = rank;
  return process;
}

void free_strings(char** strings) {
  for (char** text = strings; *text != nullptr; ++text) std::free(*text);
  std::free(strings);
}

}  // namespace

void PmixServer::configure_process(const Environment& user) {
  for (const auto& [name, value] : read_environment()) {
    if (name.starts_with("PMIX_") && !user.contains(name)) ::unsetenv(name.c_str());
  }
  for (const auto& [name, value] : user) {
    if (name.starts_with("PMIX_MCA_")) ::setenv(name.c_str(), value.c_str(), 1);
  }
  // The shared-memory stores are slower to set up, and tie the clients to this library's version.
  ::setenv("PMIX_MCA_gds", "hash", 0);
}

PmixServer::PmixServer(EventLoop& loop, MpiProcesses& processes, SendToDriver send, std::string job_id,
                       wire::HostSetup host, std::string directory)
    : state_(new State{loop, processes, std::move(send), "hvdrun-" + std::move(job_id), std::move(host),
                       std::move(directory), Mailbox(loop)}) {
  route_pmix_requests_to(*state_);
}

PmixServer::~PmixServer() = default;

void PmixServer::start() const {
  static pmix_server_module_t callbacks = pmix_callbacks();
  InfoList info;
  info.add(PMIX_HOSTNAME, state_->host.node_name);
  info.add(PMIX_SERVER_TMPDIR, state_->directory);
  info.add(PMIX_SYSTEM_TMPDIR, state_->directory);
  info.add(PMIX_SERVER_NSPACE, state_->job_name + "-agents");
  const auto own_rank = static_cast<pmix_rank_t>(state_->host.host);
  info.add(PMIX_SERVER_RANK, &own_rank, PMIX_PROC_RANK);
  // Saves every rank from reading the topology itself.
  info.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
  const std::span<pmix_info_t> settings = info.seal();
  check_pmix(::PMIx_server_init(&callbacks, settings.data(), settings.size()), "start its server");
}

std::vector<Environment> PmixServer::register_job(const wire::JobMap& map, int own_node) const {
  const std::lock_guard lock(state_->registering);
  const std::string job_namespace = state_->namespace_of(map.generation);
  if (map.generation < state_->registered_generation) return {};
  if (const int former = std::exchange(state_->registered_generation, map.generation); former >= 0) {
    ::PMIx_server_deregister_nspace(
        process_in(state_->namespace_of(former), 0).nspace, [](pmix_status_t, void*) {}, nullptr);
  }
  std::vector<std::string> names;
  std::vector<std::string> rank_lists;
  std::vector<int> own_ranks;
  int size = 0;
  for (const wire::Node& node : map.nodes) {
    std::vector<int> ranks(node.ranks);
    std::iota(ranks.begin(), ranks.end(), size);
    size += node.ranks;
    rank_lists.push_back(fmt::format("{}", fmt::join(ranks, ",")));
    if (std::ssize(names) == own_node) own_ranks = std::move(ranks);
    names.push_back(node.name);
  }
  char* text = nullptr;
  check_pmix(::PMIx_generate_regex(join(names, ",").c_str(), &text), "map the hosts");
  const CHandle<char, std::free> node_map(text);
  check_pmix(::PMIx_generate_ppn(join(rank_lists, ";").c_str(), &text), "map the ranks");
  const CHandle<char, std::free> rank_map(text);

  InfoList info;
  for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS})
    info.add(key, static_cast<std::uint32_t>(size));
  info.add(PMIX_JOBID, job_namespace);
  info.add(PMIX_APPNUM, std::uint32_t{0});
  info.add(PMIX_NODE_MAP, node_map.get(), PMIX_REGEX);
  info.add(PMIX_PROC_MAP, rank_map.get(), PMIX_REGEX);
  // Open MPI has PMIx remove this directory along with the namespace.
  const std::string session_directory = fmt::format("{}/ompi.{}", state_->directory, map.generation);
  std::filesystem::create_directory(session_directory);
  info.add(PMIX_TMPDIR, session_directory);
  info.add(PMIX_NSDIR, session_directory);
  info.add(PMIX_TDIR_RMCLEAN, true);
  const std::span<pmix_info_t> job = info.seal();
  check_pmix(::PMIx_server_register_nspace(process_in(job_namespace, 0).nspace, static_cast<int>(own_ranks.size()),
                                           job.data(), job.size(), nullptr, nullptr),
             "register the job");

  std::vector<Environment> environments;
  for (const int rank : own_ranks) {
    const pmix_proc_t process = process_in(job_namespace, rank);
    check_pmix(::PMIx_server_register_client(&process, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
               "register a rank");
    char** entries = nullptr;
    const pmix_status_t status = ::PMIx_server_setup_fork(&process, &entries);
    const CHandle<char*, free_strings> owner(entries);
    check_pmix(status, "prepare a rank");
    environments.push_back(read_environment(entries));
  }
  return environments;
}

void PmixServer::begin_generation(int generation, int node, int size) {
  state_->job_namespace = state_->namespace_of(generation);
  state_->node = node;
  state_->size = size;
  state_->fences.clear();
  state_->fetches.clear();
}

void PmixServer::handle(const wire::FenceDone& done) {
  const auto waiting = state_->fences.find({done.name, done.ranks});
  if (waiting == state_->fences.end()) throw protocol::ProtocolError("the end of a fence that was not entered");
  waiting->second.front()(wire::joined(done.data));
  waiting->second.pop_front();
  if (waiting->second.empty()) state_->fences.erase(waiting);
}

void PmixServer::handle(const wire::FetchRequest& request) {
  using Fetch = std::pair<pmix_proc_t, wire::FetchReply>;
  const auto on_data = [](pmix_status_t status, char* data, std::size_t size, void* context) {
    const std::unique_ptr<Fetch> done(static_cast<Fetch*>(context));
    if (status == PMIX_SUCCESS) done->second.data = data != nullptr ? std::string(data, size) : "";
    on_loop_for(done->first, [reply = done->second](State& state) { state.send(reply); });
  };
  const pmix_proc_t process = process_in(state_->job_namespace, request.rank);
  auto* reply = std::make_unique<Fetch>(process, wire::FetchReply{request.asker, request.id, {}}).release();
  const pmix_status_t status = ::PMIx_server_dmodex_request(&process, on_data, reply);
  if (status != PMIX_SUCCESS) on_data(status, nullptr, 0, reply);
}

void PmixServer::handle(const wire::FetchReply& reply) {
  const auto waiter = state_->fetches.extract(reply.id);
  if (!waiter) throw protocol::ProtocolError("a reply to a fetch that was not asked for");
  waiter.mapped()(reply.data);
}

}  // namespace hvdrun
