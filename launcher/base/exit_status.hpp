// hvdrun's own exit statuses. Any other is that of the rank that failed first.
#pragma once

namespace hvdrun::exit_status {

inline constexpr int kSuccess = 0;
/// A rank exited 0 although the others still need it. mpirun has the same status.
inline constexpr int kEarlyExit = 1;
inline constexpr int kNoSuchJob = 1;
inline constexpr int kUsage = 2;
inline constexpr int kTimeout = 124;
inline constexpr int kLaunchFailure = 125;
inline constexpr int kNotExecutable = 126;
inline constexpr int kNotFound = 127;

constexpr int for_signal(int number) { return 128 + number; }

}  // namespace hvdrun::exit_status
