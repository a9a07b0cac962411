// hvdrun's own exit statuses. Any other is that of the rank that failed first.
#pragma once

namespace hvdrun::exit_status {

inline constexpr int kSuccess = 0;
inline constexpr int kUsage = 2;
inline constexpr int kLaunchFailure = 125;
inline constexpr int kNotExecutable = 126;
inline constexpr int kNotFound = 127;

constexpr int for_signal(int number) { return 128 + number; }

}  // namespace hvdrun::exit_status
