#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "launcher/os/event_loop.hpp"

namespace hvdrun {

/// Reads the driver's stdin, no faster than the rank takes it, and never a terminal from the background.
class StdinReader : Pinned {
 public:
  /// `on_input` gets no bytes at the end.
  StdinReader(EventLoop& loop, std::function<void(std::string)> on_input);
  ~StdinReader();

  /// The rank has taken that many bytes.
  void credit(std::size_t bytes);

 private:
  struct Allowance;

  Mailbox mailbox_;
  std::shared_ptr<Allowance> allowance_;
};

}  // namespace hvdrun
