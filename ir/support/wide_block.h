#pragma once

#include <cstdint>

// A machine with thread block clusters can run a block that is too long for one processor as a cluster of
// equal blocks. Its only shared memory is what its reductions exchange: a value for each wave, which that
// wave's own block keeps for all to read.
namespace lanewise::ir::wide_block {

inline constexpr int cluster_size = 8;
inline constexpr int longest_block = 1024;
/// With a multiple of this many threads, a reduction takes a single exchange.
inline constexpr int granule = 512;

/// The blocks that the hardware runs for one whose first dimension has `threads`.
constexpr int blocks_for(int64_t threads) { return threads > longest_block ? cluster_size : 1; }

}  // namespace lanewise::ir::wide_block
