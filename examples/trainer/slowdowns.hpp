#pragma once

/// A slow rank takes this many times as long for a sample.
inline constexpr int kSlowdown = 3;

/// In each epoch, with this chance, one of the ranks that are not slow becomes so for 4 to 20 epochs; but never the
/// last of them. The draws are seeded, so all ranks and all runs agree.
bool is_slowed(int rank, int ranks, int epoch, double chance, unsigned seed);
