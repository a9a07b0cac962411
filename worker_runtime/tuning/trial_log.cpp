#include "worker_runtime/tuning/trial_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "common/files.hpp"
#include "common/handles.hpp"

namespace hvd::detail {
namespace {

std::string row_of(const Trial& trial) {
  const TunedSettings& tried = trial.settings;
  return fmt::format("{:d},{:d},{:d},{:d},{},{},{:.6g}\n", tried.hierarchical_allreduce, tried.hierarchical_allgather,
                     tried.torus_allreduce, tried.cache, tried.cycle_ms,
                     static_cast<double>(tried.fusion_bytes) / (1 << 20), trial.score);
}

int overwrite(const std::string& path, std::string_view text) {
  const common::UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0666));
  return file ? common::write_all(file.get(), text) : errno;
}

}  // namespace

std::string trial_log(std::span<const Trial> trials) {
  std::string text =
      "hierarchical_allreduce,hierarchical_allgather,torus_allreduce,cache_enabled,cycle_time_ms,"
      "tensor_fusion_threshold,score\n";
  for (const Trial& trial : trials) text += row_of(trial);
  return trials.empty() ? text : text + row_of(*std::ranges::max_element(trials, {}, &Trial::score));
}

int replace_file(const std::string& path, std::string_view text) {
  // A link or a device must stay what it is.
  struct stat existing {};
  if (::lstat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode)) return overwrite(path, text);
  const std::string draft = fmt::format("{}.{}.part", path, ::getpid());
  int error = overwrite(draft, text);
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) ::unlink(draft.c_str());
  return error == EACCES ? overwrite(path, text) : error;
}

}  // namespace hvd::detail
