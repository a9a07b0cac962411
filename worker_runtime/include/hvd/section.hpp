#pragma once

#include <cstdint>
#include <hvd/export.hpp>
#include <hvd/gpu.hpp>
#include <hvd/session.hpp>
#include <optional>
#include <string_view>

namespace hvd {

struct SectionOptions {
  /// It reads data. Any other section computes.
  bool reading = false;
  /// At both of its ends, the section waits until this stream of the rank's GPU is empty.
  std::optional<GpuStream> wait_for{};
};

/// Times a part of the program, for as long as it lives, for hvdrun's --profile and --timeline-filename. Without those
/// it does nothing. Sections can nest, on any thread, but each must end on the one where it began. The session must
/// outlive it.
class HVD_API Section {
 public:
  /// Throws Error if it is to wait for a GPU that cannot be used.
  Section(Session& session, std::string_view name, const SectionOptions& options = {});
  ~Section();
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;

 private:
  Session& session_;
  SectionOptions options_;
  std::shared_ptr<detail::Gpu> gpu_;
  std::uint16_t name_ = 0;
  std::int64_t began_ = 0;
};

}  // namespace hvd
