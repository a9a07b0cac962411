// The PMIx plug-in's entry point, and its calls into the PMIx library.
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <future>
#include <memory>
#include <mutex>
#include <numeric>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/agent/pmix/group_relay.hpp"
#include "launcher/agent/pmix/info.hpp"
#include "launcher/agent/pmix/requests.hpp"

namespace hvdrun {
namespace {

pmix_proc_t process_in(const std::string& job_namespace, int rank) {
  pmix_proc_t process{};
  job_namespace.copy(process.nspace, PMIX_MAX_NSLEN);
  process.rank = rank;
  return process;
}

class Server final : public PmixServer {
 public:
  Server(PmixHost& agent, PmixSettings settings) : settings_(std::move(settings)), state_{agent} {}

  void start() override { std::call_once(start_, &Server::start_library, this); }
  void register_job(const wire::JobMap& map, int own_node) override;
  Environment variables(int rank) const override;
  bool substitute_listener(int socket) override {
    return awaits_listener_.exchange(false) && ::dup3(settings_.listener, socket, O_CLOEXEC) >= 0;
  }
  bool has_job() const override { return has_job_; }
  UniqueFd admit(UniqueFd connection, std::optional<ino_t> peer_socket) override;
  void begin_generation(int generation, int node, int size) override;
  bool finish_fence(const std::string& name, const std::vector<int>& ranks, std::string data) override;
  bool finish_fetch(const wire::FetchReply& reply) override;
  void serve_fetch(const wire::FetchRequest& request) override;

 private:
  void start_library();
  std::string namespace_of(int generation) const { return fmt::format("hvdrun-{}-{}", settings_.job_id, generation); }
  std::string own_namespace() const { return fmt::format("hvdrun-{}-agents", settings_.job_id); }
  UniqueFd admit_on_loop(UniqueFd connection, std::optional<ino_t> peer_socket, std::string_view handshake) const;

  const PmixSettings settings_;
  PmixState state_;
  pmix_server_module_t callbacks_ = pmix_callbacks(state_);
  const bool has_chosen_security_ = std::getenv("PMIX_MCA_psec") != nullptr;
  std::atomic<bool> awaits_listener_ = false;
  std::atomic<bool> has_job_ = false;
  std::once_flag start_;
  std::mutex registering_;
  int registered_generation_ = -1;
};

void Server::start_library() {
  InfoList info;
  info.add(PMIX_HOSTNAME, settings_.host.node_name);
  info.add(PMIX_SERVER_TMPDIR, settings_.directory);
  info.add(PMIX_SYSTEM_TMPDIR, settings_.directory);
  info.add(PMIX_SERVER_NSPACE, own_namespace());
  const auto own_rank = static_cast<pmix_rank_t>(settings_.host.host);
  info.add(PMIX_SERVER_RANK, &own_rank, PMIX_PROC_RANK);
  // Saves every rank from reading the topology itself.
  info.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
  const std::span<pmix_info_t> settings = info.seal();
  awaits_listener_ = true;
  check_pmix(::PMIx_server_init(&callbacks_, settings.data(), settings.size()), "start its server");
  if (awaits_listener_) throw std::runtime_error("PMIx cannot start its server: it does not listen");
}

/// What PMIx_server_setup_fork() gives, which needs a running server. Clients of every version read these.
Environment Server::variables(int rank) const {
  const std::string_view about = ::PMIx_Get_version();
  const std::string_view version = about.substr(std::min(about.find_first_of("0123456789"), about.size()));
  Environment all = {{"PMIX_NAMESPACE", state_.job_namespace},
                     {"PMIX_RANK", std::to_string(rank)},
                     {"PMIX_HOSTNAME", settings_.host.node_name},
                     {"PMIX_VERSION", std::string(version.substr(0, version.find(' ')))},
                     {"PMIX_GDS_MODULE", "hash"},
                     {"PMIX_MCA_gds", "hash"},
                     {"PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC"},
                     {"PMIX_SERVER_TMPDIR", settings_.directory},
                     {"PMIX_SYSTEM_TMPDIR", settings_.directory}};
  if (!has_chosen_security_) all["PMIX_SECURITY_MODE"] = "native";
  for (const char* protocol : {"2", "21", "3", "4", "41"}) {
    all[fmt::format("PMIX_SERVER_URI{}", protocol)] =
        fmt::format("{}.{};tcp4://127.0.0.1:{}", own_namespace(), settings_.host.host, settings_.port);
  }
  return all;
}

void Server::register_job(const wire::JobMap& map, int own_node) {
  start();
  const std::lock_guard lock(registering_);
  const std::string job_namespace = namespace_of(map.generation);
  if (map.generation < registered_generation_) return;
  if (registered_generation_ >= 0) {
    ::PMIx_server_deregister_nspace(
        process_in(namespace_of(registered_generation_), 0).nspace, [](pmix_status_t, void*) {}, nullptr);
  }
  registered_generation_ = map.generation;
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
  const std::string session_directory = fmt::format("{}/ompi.{}", settings_.directory, map.generation);
  std::filesystem::create_directory(session_directory);
  info.add(PMIX_TMPDIR, session_directory);
  info.add(PMIX_NSDIR, session_directory);
  info.add(PMIX_TDIR_RMCLEAN, true);
  const std::span<pmix_info_t> job = info.seal();
  check_pmix(::PMIx_server_register_nspace(process_in(job_namespace, 0).nspace, static_cast<int>(own_ranks.size()),
                                           job.data(), job.size(), nullptr, nullptr),
             "register the job");

  for (const int rank : own_ranks) {
    const pmix_proc_t process = process_in(job_namespace, rank);
    check_pmix(::PMIx_server_register_client(&process, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
               "register a rank");
  }
  has_job_ = true;
}

UniqueFd Server::admit(UniqueFd connection, std::optional<ino_t> peer_socket) {
  // This blocks, but PMIx would wait for the handshake too.
  std::array<char, 4096> bytes{};
  const ssize_t count = ::recv(connection.get(), bytes.data(), bytes.size(), MSG_PEEK);
  if (count <= 0) return connection;
  const auto admitted = std::make_shared<std::promise<UniqueFd>>();
  std::future<UniqueFd> answer = admitted->get_future();
  state_.agent.post([this, &connection, peer_socket, admitted, handshake = std::string(bytes.data(), count)] {
    admitted->set_value(admit_on_loop(std::move(connection), peer_socket, handshake));
  });
  return answer.get();
}

/// In every version of PMIx, the handshake has the client's namespace and a zero byte, its rank in network byte order,
/// and its version.
UniqueFd Server::admit_on_loop(UniqueFd connection, std::optional<ino_t> peer_socket,
                               std::string_view handshake) const {
  const std::string marker = state_.job_namespace + '\0';
  const std::size_t at = handshake.find(marker);
  std::uint32_t rank = 0;
  if (at == std::string_view::npos || handshake.size() < at + marker.size() + sizeof rank) return connection;
  const std::string_view rest = handshake.substr(at + marker.size());
  std::memcpy(&rank, rest.data(), sizeof rank);
  if (!state_.agent.admit(static_cast<int>(ntohl(rank)), peer_socket)) return {};
  if (!needs_group_relay(rest.substr(sizeof rank))) return connection;
  return start_group_relay(std::move(connection), handshake.size());
}

void Server::begin_generation(int generation, int node, int size) {
  state_.job_namespace = namespace_of(generation);
  state_.node = node;
  state_.size = size;
  state_.fences.clear();
  state_.fetches.clear();
}

bool Server::finish_fence(const std::string& name, const std::vector<int>& ranks, std::string data) {
  const auto waiting = state_.fences.find({name, ranks});
  if (waiting == state_.fences.end()) return false;
  waiting->second.front()(std::move(data));
  waiting->second.pop_front();
  if (waiting->second.empty()) state_.fences.erase(waiting);
  return true;
}

bool Server::finish_fetch(const wire::FetchReply& reply) {
  const auto waiter = state_.fetches.extract(reply.id);
  if (waiter) waiter.mapped()(reply.data);
  return !waiter.empty();
}

void Server::serve_fetch(const wire::FetchRequest& request) {
  using Fetch = std::pair<pmix_proc_t, wire::FetchReply>;
  const auto on_data = [](pmix_status_t status, char* data, std::size_t size, void* context) {
    const std::unique_ptr<Fetch> done(static_cast<Fetch*>(context));
    if (status == PMIX_SUCCESS) done->second.data = data != nullptr ? std::string(data, size) : "";
    on_loop_for(done->first, [reply = done->second](PmixState& state) { state.agent.send(reply); });
  };
  const pmix_proc_t process = process_in(state_.job_namespace, request.rank);
  auto* reply = std::make_unique<Fetch>(process, wire::FetchReply{request.asker, request.id, {}}).release();
  const pmix_status_t status = ::PMIx_server_dmodex_request(&process, on_data, reply);
  if (status != PMIX_SUCCESS) on_data(status, nullptr, 0, reply);
}

PmixServer& create_server(PmixHost& agent, PmixSettings settings) {
  static auto* const server = std::make_unique<Server>(agent, std::move(settings)).release();
  return *server;
}

}  // namespace
}  // namespace hvdrun

extern "C" [[gnu::visibility("default")]] const hvdrun::PmixPlugin* hvd_pmix_plugin() {
  static const std::string release(hvd::common::version());
  static const hvdrun::PmixPlugin plugin{hvdrun::PmixPlugin::kInterfaceVersion, release.c_str(), hvdrun::create_server};
  return &plugin;
}
