#include "worker_runtime/rendezvous/agent_link.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <deque>
#include <hvd/error.hpp>

#include "common/files.hpp"
#include "common/overloaded.hpp"
#include "common/unix_socket.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/protocol/codec.hpp"

namespace hvd::detail {

using std::chrono::milliseconds;

constexpr const char* kFlushAnswer = "timeline";
constexpr std::chrono::seconds kFlushTimeout{5};
constexpr const char* kCommitAnswer = "commit";

namespace {

std::string answer_to(const protocol::ChunkQuery& query) { return "chunk" + protocol::encode(query); }

}  // namespace

AgentLink::AgentLink(const std::string& socket_path, const protocol::FromWorker& opening, bool wants_timeline)
    : socket_(common::connect_to(socket_path)) {
  if (!socket_) {
    throw Error(fmt::format("cannot reach hvdrun's agent at {}: {}", socket_path, common::error_text(errno)));
  }
  if (wants_timeline) send(protocol::WantsTimeline{});
  send(opening);
  const auto answer = receive(std::nullopt);
  if (!answer || !std::holds_alternative<protocol::Welcome>(*answer)) {
    const auto* refusal = answer ? std::get_if<protocol::Refusal>(&*answer) : nullptr;
    throw Error("hvdrun's agent refused this session: " + (refusal != nullptr ? refusal->reason : "it hung up"));
  }
  if (descriptors_.size() < 1 + protocol::kStoreFiles)
    throw Error("hvdrun's agent sent no shared memory; is this process out of descriptors?");
  welcome_ = std::get<protocol::Welcome>(*answer);
  page_file_ = std::move(descriptors_[0]);
  std::move(&descriptors_[1], &descriptors_[1] + protocol::kStoreFiles, store_files_.begin());
  if (descriptors_.size() > 1 + protocol::kStoreFiles) trace_file_ = std::move(descriptors_.back());
}

void AgentLink::listen(Listener listener) {
  listener_ = std::move(listener);
  thread_ = start_runtime_thread("hvd-agent-link", [this] { receive_messages(); });
}

AgentLink::~AgentLink() {
  disconnect();
  if (thread_.joinable()) thread_.join();
}

void AgentLink::disconnect() { ::shutdown(socket_.get(), SHUT_RDWR); }

void AgentLink::prefetch(const std::string& key) {
  std::unique_lock lock(mutex_);
  const bool is_new = asked_.insert(in_session(key)).second;
  lock.unlock();
  if (is_new) send(protocol::StoreQuery{in_session(key)});
}

void AgentLink::put(const std::string& key, const std::string& value) {
  send(protocol::StoreEntry{in_session(key), value});
}

std::optional<std::string> AgentLink::get(const std::string& key, milliseconds limit, Interruption& interruption) {
  prefetch(key);
  return await(in_session(key), limit, interruption);
}

void AgentLink::barrier(const std::string& name, Interruption& interruption,
                        const std::function<void()>& make_progress) {
  send(protocol::Barrier{in_session(name)});
  for (milliseconds pause(1); !await(in_session(name), make_progress ? pause : std::chrono::hours(1), interruption);) {
    if (make_progress) make_progress();
    pause = std::min(pause + milliseconds(1), milliseconds(50));
  }
}

void AgentLink::flush_timeline(Interruption& interruption) {
  {
    const std::lock_guard lock(mutex_);
    answers_.erase(kFlushAnswer);
  }
  send(protocol::FlushTimeline{});
  await(kFlushAnswer, kFlushTimeout, interruption);
}

protocol::CommitAnswer AgentLink::find_commit(const protocol::CommitQuery& query, Interruption& interruption) {
  send(query);
  return protocol::decode<protocol::CommitAnswer>(await(kCommitAnswer, kNoTimeout, interruption).value());
}

void AgentLink::fetch_part(protocol::Stamp stamp, int part, std::span<std::byte> bytes, Interruption& interruption) {
  using protocol::kChunkBytes;
  for (std::uint64_t asked = 0, offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    for (; asked < std::min(bytes.size(), offset + protocol::kChunksInFlight * kChunkBytes); asked += kChunkBytes)
      send(protocol::ChunkQuery{0, stamp, part, asked});
    const auto chunk =
        protocol::decode<protocol::Chunk>(await(answer_to({0, stamp, part, offset}), kNoTimeout, interruption).value());
    if (!chunk.error.empty()) throw Error("cannot fetch the commit: " + chunk.error);
    if (chunk.bytes.size() != std::min(kChunkBytes, bytes.size() - offset)) throw Error("the commit has changed size");
    std::memcpy(&bytes[offset], chunk.bytes.data(), chunk.bytes.size());
  }
}

std::string AgentLink::in_session(const std::string& key) const { return fmt::format("{}/{}", welcome_.session, key); }

/// A failure shows as the end of the connection, when an answer is awaited.
void AgentLink::send(const protocol::FromWorker& message) {
  const std::string frame = protocol::frame_from_worker(message);
  const std::lock_guard lock(sending_);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::optional<protocol::ToWorker> AgentLink::receive(std::optional<milliseconds> limit) {
  try {
    while (true) {
      if (const auto payload = frames_.next()) return protocol::decode_to_worker(*payload);
      pollfd readable{socket_.get(), POLLIN, 0};
      if (::poll(&readable, 1, limit ? static_cast<int>(std::max(limit->count(), 0L)) : -1) == 0) return std::nullopt;
      std::array<char, 16384> block;
      const ssize_t count = common::receive_with_descriptors(socket_.get(), block, descriptors_);
      if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) break;
      frames_.feed({block.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))});
    }
  } catch (const protocol::ProtocolError&) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  }
  const std::lock_guard lock(mutex_);
  ended_ = true;
  answered_.notify_all();
  return std::nullopt;
}

void AgentLink::receive_messages() {
  DepartureQueue departures(listener_.departed);
  const auto answer = [this](const std::string& key, const std::string& value) {
    const std::lock_guard lock(mutex_);
    answers_[key] = value;
    answered_.notify_all();
  };
  const common::Overloaded take{
      [&](const protocol::StoreEntry& entry) { answer(entry.key, entry.value); },
      [&](const protocol::Barrier& barrier) { answer(barrier.name, ""); },
      [&](const protocol::FlushTimeline&) { answer(kFlushAnswer, ""); },
      [&](const protocol::CommitAnswer& found) { answer(kCommitAnswer, protocol::encode(found)); },
      [&](const protocol::Chunk& chunk) { answer(answer_to(chunk.query), protocol::encode(chunk)); },
      [&](const protocol::PeerGone& gone) { departures.add(gone.rank); },
      [&](const protocol::HostsUpdated&) { change_is_due_ = true; },
      [&](const protocol::GenerationOver& over) { listener_.generation_over(over.reason); },
      [](const auto&) {}};
  while (!ended_) {
    const std::optional<milliseconds> until_next = departures.report_due();
    if (const auto message = receive(until_next)) std::visit(take, *message);
  }
}

std::optional<std::string> AgentLink::await(const std::string& key, milliseconds limit, Interruption& interruption) {
  const Interruption::Waker waker(interruption, [this] {
    const std::lock_guard lock(mutex_);
    answered_.notify_all();
  });
  std::unique_lock lock(mutex_);
  answered_.wait_for(lock, limit, [&] { return answers_.contains(key) || ended_ || interruption.raised(); });
  if (auto answer = answers_.extract(key)) {
    asked_.erase(key);
    return std::move(answer.mapped());
  }
  interruption.check();
  if (ended_) throw PeerLostError("the connection to hvdrun's agent was lost");
  return std::nullopt;
}

}  // namespace hvd::detail
