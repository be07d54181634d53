#include "codegen/analysis/shared_tiles.h"

#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

int64_t shared_tile_bytes(const Stmt& s, int buffers) {
  int64_t bytes = 0;
  if (const auto* produce = as<Produce>(s)) {
    for (const Buffer& tile : produce->buffers) bytes += tile->space == shared ? bytes_of(tile) * buffers : 0;
  }
  const int inside = as<For>(s) != nullptr ? as<For>(s)->buffers : as<Block>(s) != nullptr ? buffers : 1;
  for (const Stmt& child : children_of(s)) bytes += shared_tile_bytes(child, inside);
  return bytes;
}

Buffer ring_of(const Buffer& tile, int buffers) {
  BufferNode ring = *tile;
  ring.shape.insert(ring.shape.begin(), buffers);
  ring.layout = {};
  return make_buffer(std::move(ring));
}

bool has_users_layout(const Buffer& tile) {
  return tile->wanted.kind != LayoutChoice::Kind::automatic &&
         tile->wanted.kind != LayoutChoice::Kind::tma_swizzled;
}

}  // namespace lanewise::codegen
