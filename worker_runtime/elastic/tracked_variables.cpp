#include "worker_runtime/elastic/tracked_variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <hvd/error.hpp>
#include <vector>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

struct Lengths {
  std::uint64_t name = 0;
  std::uint64_t value = 0;
  std::uint64_t element = 0;
};

struct SavedValue {
  std::span<const std::byte> bytes;
  std::size_t element_bytes = 0;
};

using SavedValues = std::map<std::string, SavedValue>;
using Variables = std::map<std::string, TrackedBytes>;

SavedValues saved_values(std::span<const std::byte> block) {
  const auto take = [&block](std::size_t bytes) {
    if (bytes > block.size()) throw Error("the committed state is damaged");
    return std::exchange(block, block.subspan(bytes)).first(bytes);
  };
  SavedValues values;
  while (!block.empty()) {
    Lengths lengths{};
    std::memcpy(&lengths, take(sizeof lengths).data(), sizeof lengths);
    const std::string name(reinterpret_cast<const char*>(take(lengths.name).data()), lengths.name);
    values[name] = {take(lengths.value), lengths.element};
  }
  return values;
}

void copy_value(const TrackedBytes& variable, std::span<std::byte> to, std::span<const std::byte> from) {
  if (variable.copy) return variable.copy(to, from);
  std::copy(from.begin(), from.end(), to.begin());
}

/// Empty if it fits.
std::string describe_mismatch(const TrackedBytes& variable, const SavedValue& saved) {
  const std::size_t bytes = saved.bytes.size();
  if (!variable.resize) {
    const std::size_t own = variable.view().size();
    return own == bytes ? "" : fmt::format("has {} bytes here, and {} in the commit", own, bytes);
  }
  const bool is_same_type = saved.element_bytes == 0 || saved.element_bytes == variable.element_bytes;
  return is_same_type && bytes % variable.element_bytes == 0 ? "" : "has another type in the commit";
}

void check_fit(const Variables& variables, const SavedValues& values) {
  const auto refuse = [](const std::string& name, const std::string& problem) {
    throw UsageError(fmt::format("the state's {} {}. Every rank must track the same variables, in one State",
                                 common::quote(name), problem));
  };
  for (const auto& entry : values) {
    if (!variables.contains(entry.first)) refuse(entry.first, "is in the commit, but this rank does not track it");
  }
  for (const auto& [name, variable] : variables) {
    if (!values.contains(name)) refuse(name, "is not in the commit");
    const std::string mismatch = describe_mismatch(variable, values.at(name));
    if (!mismatch.empty()) refuse(name, mismatch);
  }
}

/// Grows all the variables that are too small, or none. Growing keeps their values, so it can be undone.
void make_room(const Variables& variables, const SavedValues& values) {
  std::vector<std::pair<const TrackedBytes*, std::size_t>> former_sizes;
  try {
    for (const auto& [name, variable] : variables) {
      const std::size_t needed = values.at(name).bytes.size();
      if (variable.view().size() >= needed) continue;
      former_sizes.emplace_back(&variable, variable.view().size());
      variable.resize(needed);
    }
  } catch (...) {
    for (const auto& [variable, bytes] : former_sizes) variable->resize(bytes);
    throw;
  }
}

}  // namespace

void TrackedVariables::add(const std::string& name, TrackedBytes variable) {
  if (!variables_.emplace(name, std::move(variable)).second) {
    throw UsageError(fmt::format("the state tracks {} already; use another name", common::quote(name)));
  }
}

std::size_t TrackedVariables::saved_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [name, variable] : variables_) bytes += sizeof(Lengths) + name.size() + variable.view().size();
  return bytes;
}

void TrackedVariables::save(std::span<std::byte> block) const {
  auto end = block.begin();
  const auto append = [&end](std::span<const std::byte> bytes) { end = std::copy(bytes.begin(), bytes.end(), end); };
  for (const auto& [name, variable] : variables_) {
    const std::span<const std::byte> value = variable.view();
    const Lengths lengths = {name.size(), value.size(), variable.element_bytes};
    append(std::as_bytes(std::span(&lengths, 1)));
    append(std::as_bytes(std::span(name)));
    copy_value(variable, {end, value.size()}, value);
    end += std::ssize(value);
  }
}

void TrackedVariables::load(std::span<const std::byte> block) const {
  const SavedValues values = saved_values(block);
  check_fit(variables_, values);
  make_room(variables_, values);
  for (const auto& [name, variable] : variables_) {
    const std::span<const std::byte> value = values.at(name).bytes;
    if (variable.resize) variable.resize(value.size());
    copy_value(variable, variable.view(), value);
  }
}

}  // namespace hvd::detail
