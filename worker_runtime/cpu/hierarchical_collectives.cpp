#include "worker_runtime/cpu/hierarchical_collectives.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "worker_runtime/backends/shared_memory/shared_memory_stage.hpp"

namespace hvd::detail {
namespace {

/// Below this, more slices only mean more messages.
constexpr std::size_t kMinTorusBytes = std::size_t{1} << 20;

}  // namespace

HierarchicalCollectives::HierarchicalCollectives(std::unique_ptr<Backend> backend, Topology topology,
                                                 const SharedTunables& tunables, const HostResources& resources,
                                                 Interruption& interruption, const Log& log)
    : backend_(std::move(backend)),
      topology_(std::move(topology)),
      backend_name_(resources.backend_name),
      algorithms_{.hierarchical_allreduce = tunables.hierarchical_allreduce == Choice::on,
                  .torus_allreduce = tunables.torus_allreduce == Choice::on,
                  .hierarchical_allgather = tunables.hierarchical_allgather == Choice::on},
      flat_(backend_.get()) {
  takes_attachments_ =
      !algorithms_.hierarchical_allreduce && !algorithms_.torus_allreduce && !algorithms_.hierarchical_allgather;
  if (topology_.host_count() == topology_.size) return;
  const bool forces_allreduce = algorithms_.hierarchical_allreduce || algorithms_.torus_allreduce;
  const bool forces_allgather = algorithms_.hierarchical_allgather;
  const bool backend_only = !forces_allreduce && tunables.hierarchical_allreduce == Choice::off;
  if (backend_only && !forces_allgather) return;

  std::unique_ptr<SharedMemoryStage> stage = open_shared_memory(resources, interruption, log);
  const bool one_host = topology_.host_count() == 1;
  can_change_algorithms_ = every_host_shares_memory_ && !backend_only;
  if (can_change_algorithms_ && !forces_allreduce) {
    algorithms_.hierarchical_allreduce = true;
    algorithms_.torus_allreduce =
        tunables.torus_allreduce == Choice::automatic && !one_host && topology_.min_local_size > 1;
  }
  algorithms_.hierarchical_allgather |= can_change_algorithms_ && tunables.hierarchical_allgather == Choice::automatic;
  if (every_host_shares_memory_) {
    shared_memory_ = stage.get();
    local_ = stage ? std::unique_ptr<Collectives>(std::move(stage)) : make_solo_backend();
  } else if ((forces_allreduce && !one_host) || forces_allgather) {
    local_ = backend_->subgroup(topology_.local_ranks(), interruption);
  }
  if (!local_) return;
  const bool has_slice = topology_.local_rank < topology_.min_local_size;
  std::vector<int> cross_ranks = has_slice ? topology_.cross_ranks() : std::vector<int>{};
  std::sort(cross_ranks.begin(), cross_ranks.end());
  cross_ = one_host ? make_solo_backend() : backend_->subgroup(cross_ranks, interruption);
  apply_algorithms();
}

void HierarchicalCollectives::apply_algorithms() {
  const bool is_staged = algorithms_.hierarchical_allreduce || algorithms_.torus_allreduce;
  const bool one_host = topology_.host_count() == 1;
  stages_allreduce_ = is_staged && !one_host;
  stages_allgather_ = algorithms_.hierarchical_allgather;
  flat_ = is_staged && one_host && every_host_shares_memory_ ? local_.get() : backend_.get();
}

void HierarchicalCollectives::describe_algorithms(TunedSettings& settings,
                                                  std::vector<TunedParameter>& parameters) const {
  settings.hierarchical_allreduce = algorithms_.hierarchical_allreduce;
  settings.torus_allreduce = algorithms_.torus_allreduce;
  settings.hierarchical_allgather = algorithms_.hierarchical_allgather;
  if (!can_change_algorithms_ || topology_.host_count() == 1 || topology_.min_local_size == 1)
    std::erase(parameters, TunedParameter::torus_allreduce);
  if (can_change_algorithms_) return;
  std::erase(parameters, TunedParameter::hierarchical_allreduce);
  std::erase(parameters, TunedParameter::hierarchical_allgather);
}

void HierarchicalCollectives::change_algorithms(const TunedSettings& settings) {
  if (!can_change_algorithms_) return;
  algorithms_ = settings;
  apply_algorithms();
}

/// Null on a host with one rank, and on all hosts if any of them cannot have it.
std::unique_ptr<SharedMemoryStage> HierarchicalCollectives::open_shared_memory(const HostResources& resources,
                                                                               Interruption& interruption,
                                                                               const Log& log) {
  const int local_size = static_cast<int>(topology_.local_ranks().size());
  const bool creates = local_size > 1 && topology_.local_rank == 0;
  std::unique_ptr<Segment> segment;
  if (creates)
    segment =
        SharedMemoryStage::create_segment(resources.shared_memory_directory, local_size, resources.oversubscribed);

  constexpr std::size_t kPathBytes = 256;
  std::vector<std::size_t> blocks(topology_.size);
  for (const std::vector<int>& ranks : topology_.ranks_by_host) blocks[ranks.front()] = kPathBytes;
  std::string paths(kPathBytes * topology_.host_count(), '\0');
  char* own_path = &paths[kPathBytes * topology_.host];
  if (segment) segment->path().copy(own_path, kPathBytes - 1);
  backend_->allgather(std::as_writable_bytes(std::span(paths)), blocks);
  if (topology_.local_rank > 0) segment = Segment::open(own_path);

  std::uint64_t works = segment || local_size == 1 ? 1 : 0;
  if (works == 0 && (creates || *own_path != '\0')) {
    log.write(LogLevel::warning,
              fmt::format("no shared memory can be had in {}, so collectives are slower. In a container, "
                          "give /dev/shm more room",
                          resources.shared_memory_directory));
  }
  std::array<std::uint64_t, 2> everywhere = {
      works, !segment || SharedMemoryStage::takes_attachments(*segment, local_size) ? 1U : 0U};
  backend_->bitwise_and(everywhere);
  every_host_shares_memory_ = everywhere[0] == 1;
  takes_attachments_ &= everywhere[1] == 1;
  if (!segment || !every_host_shares_memory_) return nullptr;
  segment->unlink();
  return std::make_unique<SharedMemoryStage>(std::move(segment), topology_.local_rank, local_size,
                                             resources.oversubscribed, *backend_, interruption);
}

bool HierarchicalCollectives::meet_peers() {
  return topology_.size == 1 ||
         (topology_.host_count() == 1 && shared_memory_ != nullptr && shared_memory_->barrier().meet_peers());
}

void HierarchicalCollectives::bitwise_and(std::span<std::uint64_t> words) {
  if (!every_host_shares_memory_) return backend_->bitwise_and(words);
  local_->bitwise_and(words);
  if (topology_.host_count() == 1) return;
  if (topology_.local_rank == 0) cross_->bitwise_and(words);
  local_->bitwise_and(words);
}

void HierarchicalCollectives::bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) {
  if (!every_host_shares_memory_) return backend_->bitwise_and(words, own, all);
  local_->bitwise_and(words, own, all);
  if (topology_.host_count() == 1) return;
  // Each host's first rank attaches the list of its host's, and then hands out the list of all.
  const auto listed = [this](const Attachments& attachments) {
    attachment_list_.clear();
    for (const ConstBytes one : attachments) append_to_list(attachment_list_, one);
    return attachments.empty() ? Attachment() : std::as_bytes(std::span(attachment_list_));
  };
  Attachment handed_out = ConstBytes();
  if (topology_.local_rank == 0) {
    cross_->bitwise_and(words, listed(all), by_host_);
    handed_out = listed(by_host_);
  }
  local_->bitwise_and(words, handed_out, by_host_);
  all.resize(by_host_.empty() ? 0 : topology_.size);
  if (all.empty()) return;
  ConstBytes hosts = by_host_.front();
  for (const std::vector<int>& ranks : topology_.ranks_by_host) {
    ConstBytes of_host = take_from_list(hosts);
    for (const int rank : ranks) all[rank] = take_from_list(of_host);
  }
}

std::optional<std::size_t> HierarchicalCollectives::attachment_limit() const {
  // Every rank reads all, which in shared memory soon costs more than the barriers that it saves.
  constexpr std::size_t kInSharedMemory = std::size_t{17} << 10;
  const std::size_t total = topology_.host_count() == 1 ? kInSharedMemory : kMaxAttachedBytes;
  // A backend passes on at most half of them at once, but a host's first rank hands out all.
  const std::size_t together = topology_.host_count() == topology_.size ? topology_.size / 2 : topology_.size;
  if (!takes_attachments_ || topology_.size == 1 || total / together < kAttachmentOverhead) return std::nullopt;
  return total / together - kAttachmentOverhead;
}

int HierarchicalCollectives::slices_for(std::size_t bytes) const {
  if (!stages_allreduce_) return 0;
  const bool is_torus = algorithms_.torus_allreduce && (!algorithms_.hierarchical_allreduce || bytes >= kMinTorusBytes);
  return is_torus ? topology_.min_local_size : 1;
}

void HierarchicalCollectives::allreduce(Bytes data, Reduction reduction) {
  const int slices = slices_for(data.size());
  if (slices == 0) return flat_->allreduce(data, reduction);
  local_->allreduce(data, reduction);
  const std::size_t width = size_of(reduction.type);
  std::vector<std::size_t> parts(topology_.local_ranks().size());
  for (int slice = 0; slice < slices; ++slice) {
    const Bytes part = Partition(data.size() / width, slices, slice).of(data, width);
    parts[slice] = part.size();
    if (slice == topology_.local_rank) cross_->allreduce(part, reduction);
  }
  local_->allgather(data, parts);
}

void HierarchicalCollectives::allgather(Bytes data, Sizes blocks) {
  if (!stages_allgather_) return backend_->allgather(data, blocks);
  if (topology_.host_count() == 1) return local_->allgather(data, blocks);
  const std::vector<int>& order = topology_.host_order;
  if (std::is_sorted(order.begin(), order.end())) return allgather_by_host(data, blocks);

  // A foreign launcher can deal the ranks out to the hosts in turn.
  std::vector<std::size_t> offsets(blocks.size());
  std::exclusive_scan(blocks.begin(), blocks.end(), offsets.begin(), std::size_t{0});
  std::vector<std::byte> by_host(data.size());
  Bytes rest = by_host;
  for (const int rank : order) {
    const Bytes block = take_front(rest, blocks[rank]);
    if (rank == topology_.rank) copy_bytes(block, data.subspan(offsets[rank], block.size()));
  }
  allgather_by_host(by_host, blocks);
  rest = by_host;
  for (const int rank : order) copy_bytes(data.subspan(offsets[rank]), take_front(rest, blocks[rank]));
}

/// `data` holds the blocks host by host.
void HierarchicalCollectives::allgather_by_host(Bytes data, Sizes blocks) {
  std::vector<std::size_t> host_blocks;
  for (const std::vector<int>& ranks : topology_.ranks_by_host) {
    host_blocks.push_back(std::transform_reduce(ranks.begin(), ranks.end(), std::size_t{0}, std::plus(),
                                                [&](int rank) { return blocks[rank]; }));
  }
  std::vector<std::size_t> local_blocks;
  for (const int rank : topology_.local_ranks()) local_blocks.push_back(blocks[rank]);
  const std::size_t before = std::reduce(host_blocks.begin(), host_blocks.begin() + topology_.host);
  const std::size_t own = host_blocks[topology_.host];
  local_->allgather(data.subspan(before, own), local_blocks);
  if (topology_.local_rank == 0) cross_->allgather(data, host_blocks);
  local_->broadcast(data.first(before), 0);
  local_->broadcast(data.subspan(before + own), 0);
}

std::string_view HierarchicalCollectives::medium(bool gathers) const {
  const bool is_shared = gathers ? gathers_in_shared_memory() : is_all_shared_memory();
  return is_shared ? "SHARED_MEMORY" : std::string_view(backend_name_);
}

std::string_view HierarchicalCollectives::allreduce_algorithm(std::size_t bytes) const {
  const int slices = slices_for(bytes);
  if (slices == 0) return is_all_shared_memory() ? "shared memory" : "backend";
  return slices > 1 ? "torus" : "hierarchical";
}

std::string_view HierarchicalCollectives::allgather_algorithm() const {
  if (!stages_allgather_) return "backend";
  return gathers_in_shared_memory() ? "shared memory" : "hierarchical";
}

void HierarchicalCollectives::abandon() {
  if (shared_memory_ != nullptr) shared_memory_->barrier().abandon();
}

}  // namespace hvd::detail
