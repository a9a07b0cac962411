// Small facts about this process and its machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

struct Account {
  std::string name;
  std::string home;
};

/// From the user database, as OpenSSH takes it; from the environment for a user id that has no entry.
Account current_account();
/// The directory that holds the running program.
std::string program_directory();
/// The wall clock.
std::int64_t unix_microseconds();
/// Hexadecimal digits that cannot be guessed.
std::string random_token(int digits);
/// The `signals` without those that this process was started to ignore, as under nohup.
std::vector<int> unless_ignored(std::vector<int> signals);
/// The signals that ask a program to stop, unless ignored.
std::vector<int> stop_signals();
/// The signals with which schedulers warn that a job is about to end. They are meant for the ranks.
std::vector<int> warning_signals();
/// Opens the null device on each standard descriptor that is closed, so that no other file can take its number.
void occupy_standard_descriptors();
/// Has the allocator keep a few freed megabytes. A stream of messages would otherwise make it return the same pages to
/// the kernel and fault them in again. All threads share them. Call it before any thread starts.
void keep_spare_heap();
/// Before allocating so many bytes. A large block gets pages of its own, on top of those that are free in the heap.
void make_room_for(std::size_t bytes);

}  // namespace hvdrun
