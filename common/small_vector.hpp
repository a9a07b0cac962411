#pragma once

#include <boost/container/small_vector.hpp>

namespace hvd::common {

/// Holds one item without an allocation. A blocking call has one of everything, and takes about as long as twenty
/// allocations do.
template <class T>
using SmallVector = boost::container::small_vector<T, 1>;

}  // namespace hvd::common
