#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/buffer.h"

// What makes accesses to a flat buffer a vector. Copies, layouts, the combiner and the report's notes all ask
// here.
namespace lanewise::codegen {

inline constexpr int widest_access_bytes = 16;
inline int widest_lanes(DType type) { return widest_access_bytes / size_of(type); }

/// The aligned run of elements that an offset falls in: the longest that one access could cover.
struct Chunk {
  ir::Expr start;
  int lanes = 1;
  int lane = 0;
};
Chunk chunk_of(const ir::Buffer& buffer, const ir::Expr& offset);

/// An aligned range of lanes in a chunk.
struct Lanes {
  int first = 0;
  int count = 1;
  [[nodiscard]] uint32_t mask() const { return ((uint32_t{1} << count) - 1) << first; }
};
/// The fewest accesses to the lanes in the mask `used`. Up to `widest_cover` lanes, one may span unused
/// lanes.
std::vector<Lanes> cover(uint32_t used, int lanes, int widest_cover);
/// How wide a read may be that spans lanes nobody asked for: it must not leave the buffer.
int widest_cover(const ir::Buffer& buffer);

/// How the access at `offset` widens as `var` runs over `lanes` values.
struct Width {
  int lanes = 1;
  std::string reason;  // why it is narrower than the loop and the hardware allow; otherwise empty
};
Width width_along(const ir::Buffer& buffer, const ir::Expr& offset, const ir::Expr& var, int lanes,
                  bool is_store);

}  // namespace lanewise::codegen
