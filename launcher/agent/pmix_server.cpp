#include "launcher/agent/pmix_server.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pmix.h>
#include <pmix_server.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <numeric>
#include <span>

#include "common/text.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

void check_pmix(pmix_status_t status, std::string_view what) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
    throw std::runtime_error(fmt::format("PMIx cannot {}: {}", what, ::PMIx_Error_string(status)));
  }
}

/// An array of pmix_info_t.
class InfoList : Pinned {
 public:
  ~InfoList() {
    if (array_.array != nullptr) ::PMIx_Data_array_destruct(&array_);
  }

  void add(const char* key, const void* value, pmix_data_type_t type) {
    check_pmix(::PMIx_Info_list_add(list_.get(), key, value, type), "store a setting");
  }
  void add(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add(const char* key, std::uint32_t number) { add(key, &number, PMIX_UINT32); }
  void add(const char* key, bool flag) { add(key, &flag, PMIX_BOOL); }

  /// Call once.
  std::span<pmix_info_t> seal() {
    check_pmix(::PMIx_Info_list_convert(list_.get(), &array_), "store its settings");
    return {static_cast<pmix_info_t*>(array_.array), array_.size};
  }

 private:
  CHandle<void, ::PMIx_Info_list_release> list_{::PMIx_Info_list_start()};
  pmix_data_array_t array_{};
};

/// A call of PMIx's that waits for data from other hosts.
struct DataWaiter {
  pmix_modex_cbfunc_t callback;
  void* context;

  void deliver(std::optional<std::string> data) const {
    if (!data) return callback(PMIX_ERR_NOT_FOUND, nullptr, 0, context, nullptr, nullptr);
    // PMIx reads it later, on its own thread, and then hands it back.
    auto* kept = std::make_unique<std::string>(std::move(*data)).release();
    callback(
        PMIX_SUCCESS, kept->data(), kept->size(), context,
        [](void* text) { std::unique_ptr<std::string>(static_cast<std::string*>(text)).reset(); }, kept);
  }
};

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

struct PmixServer::State {
  std::string namespace_of(int generation) const { return fmt::format("{}-{}", job_name, generation); }

  std::function<void(wire::ToDriver)> send;
  std::function<void(int)> on_finalized;
  const std::string job_name;
  const wire::HostSetup host;
  const std::string folder;
  Mailbox mailbox;

  // Of the current generation.
  std::string job_namespace;
  int node = 0;
  pmix_rank_t size = 0;
  std::map<std::vector<int>, std::deque<DataWaiter>> fences;
  std::map<std::uint32_t, DataWaiter> fetches;
  std::uint32_t next_fetch = 0;

  std::mutex registering;
  int registered_generation = -1;
};

namespace {

/// PMIx's callbacks carry no context, and run on its thread. They only post to the loop, where the state lives.
struct CallbackRoute {
  Mailbox::Sender home;
  PmixServer::State* state;
};
std::optional<CallbackRoute> callback_route;

void on_loop(std::function<void(PmixServer::State&)> work) {
  const CallbackRoute& route = callback_route.value();
  route.home.post([state = route.state, work = std::move(work)] { work(*state); });
}

/// Unless the process belongs to an earlier generation.
void on_loop_for(const pmix_proc_t& process, std::function<void(PmixServer::State&)> work) {
  on_loop([job_namespace = std::string(process.nspace), work = std::move(work)](PmixServer::State& state) {
    if (job_namespace == state.job_namespace) work(state);
  });
}

pmix_status_t on_fence(const pmix_proc_t* members, std::size_t member_count, const pmix_info_t* /*info*/,
                       std::size_t /*info_count*/, char* data, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
  const CHandle<char, std::free> owner(data);
  wire::FenceEnter entry{.data = data != nullptr ? std::string(data, size) : ""};
  for (const pmix_proc_t& member : std::span(members, member_count)) {
    if (member.rank == PMIX_RANK_WILDCARD) {
      entry.ranks.clear();
      break;
    }
    entry.ranks.push_back(static_cast<int>(member.rank));
  }
  std::sort(entry.ranks.begin(), entry.ranks.end());
  on_loop_for(*members, [entry = std::move(entry), waiter = DataWaiter{callback, context}](PmixServer::State& state) {
    const auto is_outside = [&](int rank) { return static_cast<pmix_rank_t>(rank) >= state.size; };
    if (std::ranges::any_of(entry.ranks, is_outside)) return waiter.deliver(std::nullopt);
    state.fences[entry.ranks].push_back(waiter);
    state.send(entry);
  });
  return PMIX_SUCCESS;
}

pmix_status_t on_fetch(const pmix_proc_t* process, const pmix_info_t* /*info*/, std::size_t /*info_count*/,
                       pmix_modex_cbfunc_t callback, void* context) {
  on_loop([wanted = *process, waiter = DataWaiter{callback, context}](PmixServer::State& state) {
    // What belongs to the job as a whole is on every host already, if it exists at all.
    if (wanted.nspace != state.job_namespace || wanted.rank >= state.size) return waiter.deliver(std::nullopt);
    state.fetches.emplace(state.next_fetch, waiter);
    state.send(wire::FetchRequest{state.node, state.next_fetch++, static_cast<int>(wanted.rank)});
  });
  return PMIX_SUCCESS;
}

pmix_status_t on_connected(const pmix_proc_t* client, void* /*object*/, pmix_op_cbfunc_t /*callback*/,
                           void* /*context*/) {
  on_loop_for(*client,
              [rank = static_cast<int>(client->rank)](PmixServer::State& state) { state.send(wire::MpiBegun{rank}); });
  return PMIX_OPERATION_SUCCEEDED;
}

/// Answered from the loop, so that this is known before the rank can exit.
pmix_status_t on_finalized(const pmix_proc_t* client, void* /*object*/, pmix_op_cbfunc_t callback, void* context) {
  on_loop([process = *client, callback, context](PmixServer::State& state) {
    if (process.nspace == state.job_namespace) state.on_finalized(static_cast<int>(process.rank));
    if (callback != nullptr) callback(PMIX_SUCCESS, context);
  });
  return PMIX_SUCCESS;
}

/// The caller is never answered: it waits until the job is ended.
pmix_status_t on_abort(const pmix_proc_t* caller, void* /*object*/, int code, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*target_count*/, pmix_op_cbfunc_t /*callback*/,
                       void* /*context*/) {
  const wire::RankAborted aborted{static_cast<int>(caller->rank), code, message != nullptr ? message : ""};
  on_loop_for(*caller, [aborted](PmixServer::State& state) { state.send(aborted); });
  return PMIX_SUCCESS;
}

/// PMIx removes the files that clients register only if the host has this callback.
pmix_status_t on_job_control(const pmix_proc_t* /*caller*/, const pmix_proc_t* /*targets*/,
                             std::size_t /*target_count*/, const pmix_info_t* /*directives*/,
                             std::size_t /*directive_count*/, pmix_info_cbfunc_t /*callback*/, void* /*context*/) {
  return PMIX_ERR_NOT_SUPPORTED;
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

PmixServer::PmixServer(EventLoop& loop, std::function<void(wire::ToDriver)> send, std::function<void(int)> on_finalized,
                       std::string job_id, wire::HostSetup host, std::string folder)
    : state_(new State{std::move(send), std::move(on_finalized), "hvdrun-" + std::move(job_id), std::move(host),
                       std::move(folder), Mailbox(loop)}) {
  callback_route.emplace(CallbackRoute{state_->mailbox.sender(), state_.get()});
}

PmixServer::~PmixServer() = default;

void PmixServer::start() const {
  static pmix_server_module_t callbacks{};
  callbacks.client_connected = on_connected;
  callbacks.client_finalized = on_finalized;
  callbacks.fence_nb = on_fence;
  callbacks.direct_modex = on_fetch;
  callbacks.abort = on_abort;
  callbacks.job_control = on_job_control;

  InfoList info;
  info.add(PMIX_HOSTNAME, state_->host.node_name);
  info.add(PMIX_SERVER_TMPDIR, state_->folder);
  info.add(PMIX_SYSTEM_TMPDIR, state_->folder);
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
  // Open MPI has PMIx remove this folder along with the namespace.
  const std::string session_folder = fmt::format("{}/ompi.{}", state_->folder, map.generation);
  std::filesystem::create_directory(session_folder);
  info.add(PMIX_TMPDIR, session_folder);
  info.add(PMIX_NSDIR, session_folder);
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
  std::deque<DataWaiter>& waiters = state_->fences[done.ranks];
  if (waiters.empty()) throw protocol::ProtocolError("the end of a fence that was not entered");
  waiters.front().deliver(wire::joined(done.data));
  waiters.pop_front();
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
  waiter.mapped().deliver(reply.data);
}

}  // namespace hvdrun
