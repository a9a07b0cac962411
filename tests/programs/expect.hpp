#pragma once

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>

inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("wrong: " + what);
}

inline void wait_for_file(const std::filesystem::path& path) {
  while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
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
