#pragma once

#include <cstdint>

// The stated limits. Input past one of them is refused before any time is spent on it.
namespace lanewise::ir::limits {

inline constexpr int rank = 8;
inline constexpr int expression_depth = 2000;
inline constexpr int graph_depth = 10'000;  // expression depths, added up along a chain of computes
inline constexpr int64_t expression_nodes = 200'000;
inline constexpr int loops_per_stage = 64;
inline constexpr int attachment_depth = 32;
inline constexpr int64_t extent = int64_t{1} << 48;
inline constexpr int64_t register_tile = 1024;
inline constexpr int64_t unrolled_statements = 16'384;
inline constexpr int vector_lanes = 64;
inline constexpr int pipeline_buffers = 16;
inline constexpr int tuple_elements = 64;
inline constexpr int repetition_depth = 8;
inline constexpr int64_t slide_warmup = 256;
inline constexpr int64_t pitch = (int64_t{1} << 31) - 1;  // a longer stride, in elements, gets no vectors

}  // namespace lanewise::ir::limits
