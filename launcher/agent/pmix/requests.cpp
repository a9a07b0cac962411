#include "launcher/agent/pmix/requests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>
#include <span>

#include "launcher/agent/pmix/info.hpp"

namespace hvdrun {
namespace {

PmixState* global_state = nullptr;

void on_loop(std::function<void(PmixState&)> work) {
  global_state->agent.post([work = std::move(work)] { work(*global_state); });
}

bool is_in_job(const pmix_proc_t& process, const PmixState& state) {
  return process.nspace == state.job_namespace && process.rank < state.size;
}

/// Ascending, or empty for the whole job. Nothing if one of them is not in the job.
std::optional<std::vector<int>> ranks_of(const std::vector<pmix_proc_t>& members, const PmixState& state) {
  std::set<int> ranks;
  bool has_wildcard = false;
  for (const pmix_proc_t& member : members) {
    if (member.nspace == state.job_namespace && member.rank == PMIX_RANK_WILDCARD) {
      has_wildcard = true;
    } else if (is_in_job(member, state)) {
      ranks.insert(static_cast<int>(member.rank));
    } else {
      return std::nullopt;
    }
  }
  if (members.empty()) return std::nullopt;
  return has_wildcard ? std::vector<int>() : std::vector(ranks.begin(), ranks.end());
}

void enter_fence(PmixState& state, const std::vector<pmix_proc_t>& members, wire::FenceEnter entry,
                 const PmixReply& reply) {
  // PMIx has freed the requests of earlier generations along with their namespace.
  const auto is_current = [&](const pmix_proc_t& member) { return member.nspace == state.job_namespace; };
  if (!members.empty() && std::ranges::none_of(members, is_current)) return;
  auto ranks = ranks_of(members, state);
  if (!ranks) return reply(std::nullopt);
  entry.ranks = std::move(*ranks);
  state.fences[{entry.name, entry.ranks}].push_back(reply);
  state.agent.send(entry);
}

template <class T>
void delete_when_read(void* kept) {
  std::unique_ptr<T>(static_cast<T*>(kept)).reset();
}

PmixReply data_reply(pmix_modex_cbfunc_t callback, void* context) {
  return [callback, context](std::optional<std::string> data) {
    if (!data) return callback(PMIX_ERR_NOT_FOUND, nullptr, 0, context, nullptr, nullptr);
    // PMIx reads it later, on its own thread, and then hands it back.
    auto* kept = std::make_unique<std::string>(std::move(*data)).release();
    callback(PMIX_SUCCESS, kept->data(), kept->size(), context, delete_when_read<std::string>, kept);
  };
}

pmix_status_t on_fence(const pmix_proc_t* members, std::size_t member_count, const pmix_info_t* /*info*/,
                       std::size_t /*info_count*/, char* data, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
  const CHandle<char, std::free> owner(data);
  on_loop([processes = std::vector(members, members + member_count),
           entry = wire::FenceEnter{.data = data != nullptr ? std::string(data, size) : ""},
           reply = data_reply(callback, context)](PmixState& state) { enter_fence(state, processes, entry, reply); });
  return PMIX_SUCCESS;
}

pmix_status_t on_fetch(const pmix_proc_t* process, const pmix_info_t* /*info*/, std::size_t /*info_count*/,
                       pmix_modex_cbfunc_t callback, void* context) {
  on_loop([wanted = *process, reply = data_reply(callback, context)](PmixState& state) {
    // Job-level data is on every host already, if it exists at all.
    if (!is_in_job(wanted, state)) return reply(std::nullopt);
    ++state.last_fetch;
    state.fetches.emplace(state.last_fetch, reply);
    state.agent.send(wire::FetchRequest{state.node, state.last_fetch, static_cast<int>(wanted.rank)});
  });
  return PMIX_SUCCESS;
}

/// A host's data in the fence of a new group. The members' addresses follow it.
struct GroupContribution {
  std::uint64_t context_id = 0;  ///< No other offer in the generation has it. The group gets that of the first.
  std::uint64_t address_bytes = 0;
};

PmixReply group_reply(bool constructs, pmix_info_cbfunc_t callback, void* context) {
  return [constructs, callback, context](const std::optional<std::string>& data) {
    if (!data || !constructs)
      return callback(data ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND, nullptr, 0, context, nullptr, nullptr);
    std::optional<std::size_t> context_id;
    std::string addresses;
    for (std::string_view rest = *data; rest.size() >= sizeof(GroupContribution);) {
      GroupContribution contribution;
      std::memcpy(&contribution, rest.data(), sizeof contribution);
      const std::string_view own_addresses = rest.substr(sizeof contribution, contribution.address_bytes);
      addresses += own_addresses;
      rest.remove_prefix(sizeof contribution + own_addresses.size());
      if (!context_id) context_id = contribution.context_id;
    }
    auto results = std::make_unique<InfoList>();
    results->add(PMIX_GROUP_CONTEXT_ID, &context_id.value(), PMIX_SIZE);
    const pmix_byte_object_t address_bytes{addresses.data(), addresses.size()};
    if (!addresses.empty()) results->add(PMIX_GROUP_ENDPT_DATA, &address_bytes, PMIX_BYTE_OBJECT);
    const std::span<pmix_info_t> info = results->seal();
    callback(PMIX_SUCCESS, info.data(), info.size(), context, delete_when_read<InfoList>, results.release());
  };
}

/// Open MPI makes a group for each communicator of an MPI session. Making and ending one are fences of its members.
// NOLINTNEXTLINE(readability-non-const-parameter)
pmix_status_t on_group(pmix_group_operation_t operation, char* name, const pmix_proc_t* members,
                       std::size_t member_count, const pmix_info_t* directives, std::size_t directive_count,
                       pmix_info_cbfunc_t callback, void* context) {
  const bool constructs = operation == PMIX_GROUP_CONSTRUCT;
  std::string addresses;
  for (const pmix_info_t& directive : std::span(directives, directive_count)) {
    if (std::string_view(directive.key) != PMIX_GROUP_ENDPT_DATA || directive.value.type != PMIX_BYTE_OBJECT) continue;
    addresses.append(directive.value.data.bo.bytes, directive.value.data.bo.size);
  }
  const std::string fence =
      fmt::format("{}{}/{}", PmixServer::kGroupFences, constructs ? "new" : "end", name != nullptr ? name : "");
  on_loop([fence, addresses, processes = std::vector(members, members + member_count),
           reply = group_reply(constructs, callback, context)](PmixState& state) {
    ++state.groups_entered;
    const GroupContribution contribution{static_cast<std::uint64_t>(state.node + 1) << 32U | state.groups_entered,
                                         addresses.size()};
    const std::string data = std::string(reinterpret_cast<const char*>(&contribution), sizeof contribution) + addresses;
    enter_fence(state, processes, {.data = data, .name = fence}, reply);
  });
  return PMIX_SUCCESS;
}

/// Open MPI 5 does not print its error messages itself. PMIx must not be answered before this has returned.
void on_log(const pmix_proc_t* client, const pmix_info_t* entries, std::size_t entry_count,
            const pmix_info_t* /*directives*/, std::size_t /*directive_count*/, pmix_op_cbfunc_t callback,
            void* context) {
  std::vector<std::string> texts;
  for (const pmix_info_t& entry : std::span(entries, entry_count)) {
    const std::string_view channel = entry.key;
    if ((channel == PMIX_LOG_STDERR || channel == PMIX_LOG_STDOUT) && entry.value.type == PMIX_STRING &&
        entry.value.data.string != nullptr) {
      texts.emplace_back(entry.value.data.string);
    }
  }
  on_loop([process = *client, texts, callback, context](PmixState& state) {
    for (const std::string& text : texts) {
      if (is_in_job(process, state)) state.agent.log(static_cast<int>(process.rank), text);
    }
    if (callback != nullptr) callback(texts.empty() ? PMIX_ERR_NOT_SUPPORTED : PMIX_SUCCESS, context);
  });
}

pmix_status_t on_connected(const pmix_proc_t* client, void* /*object*/, pmix_op_cbfunc_t /*callback*/,
                           void* /*context*/) {
  on_loop_for(*client, [rank = static_cast<int>(client->rank)](PmixState& state) { state.agent.initializing(rank); });
  return PMIX_OPERATION_SUCCEEDED;
}

/// Answered from the loop, so that this is known before the rank can exit.
pmix_status_t on_finalized(const pmix_proc_t* client, void* /*object*/, pmix_op_cbfunc_t callback, void* context) {
  on_loop([process = *client, callback, context](PmixState& state) {
    if (is_in_job(process, state)) state.agent.finalized(static_cast<int>(process.rank));
    if (callback != nullptr) callback(PMIX_SUCCESS, context);
  });
  return PMIX_SUCCESS;
}

/// The caller is never answered: it waits until the job is ended.
pmix_status_t on_abort(const pmix_proc_t* caller, void* /*object*/, int code, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*target_count*/, pmix_op_cbfunc_t /*callback*/,
                       void* /*context*/) {
  on_loop_for(*caller,
              [rank = static_cast<int>(caller->rank), code, text = std::string(message != nullptr ? message : "")](
                  PmixState& state) { state.agent.aborted(rank, code, text); });
  return PMIX_SUCCESS;
}

/// PMIx removes the files that clients register only if the host has this callback.
pmix_status_t on_job_control(const pmix_proc_t* /*caller*/, const pmix_proc_t* /*targets*/,
                             std::size_t /*target_count*/, const pmix_info_t* /*directives*/,
                             std::size_t /*directive_count*/, pmix_info_cbfunc_t /*callback*/, void* /*context*/) {
  return PMIX_ERR_NOT_SUPPORTED;
}

}  // namespace

pmix_server_module_t pmix_callbacks(PmixState& state) {
  global_state = &state;
  pmix_server_module_t callbacks{};
  callbacks.client_connected = on_connected;
  callbacks.client_finalized = on_finalized;
  callbacks.fence_nb = on_fence;
  callbacks.direct_modex = on_fetch;
  callbacks.group = on_group;
  callbacks.log = on_log;
  callbacks.abort = on_abort;
  callbacks.job_control = on_job_control;
  return callbacks;
}

void on_loop_for(const pmix_proc_t& process, std::function<void(PmixState&)> work) {
  on_loop([job_namespace = std::string(process.nspace), work = std::move(work)](PmixState& state) {
    if (job_namespace == state.job_namespace) work(state);
  });
}

}  // namespace hvdrun
