#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("wrong: " + what);
}

/// Prints the message of the `Error` that `call` must throw.
template <class Error, class Call>
void print_error(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
    return;
  }
  expect(false, "nothing was thrown");
}
