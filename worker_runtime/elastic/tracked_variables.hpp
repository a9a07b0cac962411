#pragma once

#include <hvd/elastic.hpp>
#include <map>
#include <span>
#include <string>

namespace hvd::detail {

/// A program's variables, to one block of bytes and back. For each, in the order of the names, the block holds the
/// name's length, the value's, that of its elements, the name and the value.
class TrackedVariables {
 public:
  /// Throws UsageError if the name is taken.
  void add(const std::string& name, TrackedBytes variable);

  std::size_t saved_bytes() const;
  /// `block` has saved_bytes().
  void save(std::span<std::byte> block) const;
  /// Throws UsageError, and changes nothing, if the block holds other names, another size for a fixed variable, or
  /// elements of another size. Running out of memory changes nothing either.
  void load(std::span<const std::byte> block) const;

 private:
  std::map<std::string, TrackedBytes> variables_;
};

}  // namespace hvd::detail
