// A group's collectives, made of a local stage (shared memory, or the backend) and the backend between hosts.
//
// The first L ranks of each host each have a cross-host group with the ranks of their local rank, where L is the fewest
// ranks on any host. A staged allreduce reduces within each host, then in those groups, each for its own slice of the
// buffer, and then shares the slices within each host. With one slice that is the hierarchical algorithm; with all L,
// the torus.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/session/log.hpp"
#include "worker_runtime/session/topology.hpp"
#include "worker_runtime/session/tunables.hpp"

namespace hvd::detail {

class SharedMemoryStage;

struct HostResources {
  std::string shared_memory_directory = "/dev/shm";
  bool oversubscribed = false;
  std::string backend_name;  ///< For the timeline.
};

class HierarchicalCollectives : public Collectives {
 public:
  /// Every rank of the group constructs it at the same time.
  HierarchicalCollectives(std::unique_ptr<Backend> backend, Topology topology, const SharedTunables& tunables,
                          const HostResources& resources, Interruption& interruption, const Log& log);

  Backend& backend() { return *backend_; }
  const Topology& topology() const { return topology_; }
  /// Whether messages are so cheap that only tiny tensors gain from fusion.
  bool is_all_shared_memory() const { return flat_ != backend_.get(); }
  /// Null unless it carries an allreduce alone.
  SharedMemoryStage* only_stage() const { return is_all_shared_memory() ? shared_memory_ : nullptr; }
  /// Likewise, for an allgather.
  SharedMemoryStage* only_gathering_stage() const { return gathers_in_shared_memory() ? shared_memory_ : nullptr; }

  /// Whether all ranks are about to call bitwise_and(), as this one promises to. It waits a moment for them. Between
  /// hosts, it cannot know.
  bool meet_peers();
  void bitwise_and(std::span<std::uint64_t> words) override;
  void bitwise_and(std::span<std::uint64_t> words, Attachment own, Attachments& all) override;
  /// The same on every rank and for every kind, since ranks attach before they know each other's operations. Nothing
  /// where attachments are off, as when a flag chooses an algorithm.
  std::optional<std::size_t> attachment_limit() const;
  void allreduce(Bytes data, Reduction reduction) override;
  void broadcast(Bytes data, int root) override { flat_->broadcast(data, root); }
  void allgather(Bytes data, Sizes blocks) override;
  void alltoall(ConstBytes input, Sizes sent, Bytes output, Sizes received) override {
    flat_->alltoall(input, sent, output, received);
  }

  /// Sets the switches to the algorithms in use, and removes the parameters that would change nothing.
  void describe_algorithms(TunedSettings& settings, std::vector<TunedParameter>& parameters) const;
  /// On every rank, between the same two calls.
  void change_algorithms(const TunedSettings& settings);

  /// What carries this kind of transfer, for the timeline.
  std::string_view medium(bool gathers) const;
  /// For the log.
  std::string_view allreduce_algorithm(std::size_t bytes) const;
  std::string_view allgather_algorithm() const;

  /// After a failure: frees the ranks on this host that wait for this one.
  void abandon();

 private:
  std::unique_ptr<SharedMemoryStage> open_shared_memory(const HostResources& resources, Interruption& interruption,
                                                        const Log& log);
  void apply_algorithms();
  bool gathers_in_shared_memory() const {
    return stages_allgather_ && topology_.host_count() == 1 && every_host_shares_memory_;
  }
  /// 0 for the flat algorithm.
  int slices_for(std::size_t bytes) const;
  void allgather_by_host(Bytes data, Sizes blocks);

  std::unique_ptr<Backend> backend_;
  Topology topology_;
  std::string backend_name_;
  TunedSettings algorithms_;  ///< Only its switches. With both allreduce algorithms, the size decides.
  bool can_change_algorithms_ = false;
  bool every_host_shares_memory_ = false;
  bool takes_attachments_ = true;
  Attachments by_host_;
  Backend::Words attachment_list_;
  SharedMemoryStage* shared_memory_ = nullptr;
  std::unique_ptr<Collectives> local_;  ///< Null where nothing is staged.
  std::unique_ptr<Backend> cross_;      ///< Null on a rank that is in none.
  Collectives* flat_;                   ///< Reaches all ranks in one stage.
  bool stages_allreduce_ = false;
  bool stages_allgather_ = false;
};

}  // namespace hvd::detail
