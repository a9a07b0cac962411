#include "worker_runtime/elastic/tracked_variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <hvd/error.hpp>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

using Lengths = std::array<std::uint64_t, 2>;
using SavedValues = std::map<std::string, std::span<const std::byte>>;

SavedValues saved_values(std::span<const std::byte> block) {
  const auto take = [&block](std::size_t bytes) {
    if (bytes > block.size()) throw Error("the committed state is damaged");
    return std::exchange(block, block.subspan(bytes)).first(bytes);
  };
  SavedValues values;
  while (!block.empty()) {
    Lengths lengths{};
    std::memcpy(lengths.data(), take(sizeof lengths).data(), sizeof lengths);
    const std::string name(reinterpret_cast<const char*>(take(lengths[0]).data()), lengths[0]);
    values[name] = take(lengths[1]);
  }
  return values;
}

void copy_value(const TrackedBytes& variable, std::span<std::byte> to, std::span<const std::byte> from) {
  if (variable.copy) return variable.copy(to, from);
  std::copy(from.begin(), from.end(), to.begin());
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
    const Lengths lengths = {name.size(), value.size()};
    append(std::as_bytes(std::span(lengths)));
    append(std::as_bytes(std::span(name)));
    copy_value(variable, {end, value.size()}, value);
    end += std::ssize(value);
  }
}

void TrackedVariables::load(std::span<const std::byte> block) const {
  const SavedValues values = saved_values(block);
  const auto refuse = [](const std::string& name, const std::string& problem) {
    throw UsageError(fmt::format("the state's {} {}. Every rank must track the same variables, in one State",
                                 common::quote(name), problem));
  };
  for (const auto& entry : values) {
    if (!variables_.contains(entry.first)) refuse(entry.first, "is in the commit, but this rank does not track it");
  }
  for (const auto& [name, variable] : variables_) {
    if (!values.contains(name)) refuse(name, "is not in the commit");
    if (!variable.resize && values.at(name).size() != variable.view().size()) {
      refuse(name,
             fmt::format("has {} bytes here, and {} in the commit", variable.view().size(), values.at(name).size()));
    }
  }
  for (const auto& [name, variable] : variables_) {
    const std::span<const std::byte> value = values.at(name);
    if (variable.resize) variable.resize(value.size());
    if (variable.view().size() != value.size()) refuse(name, "has another type in the commit");
    copy_value(variable, variable.view(), value);
  }
}

}  // namespace hvd::detail
