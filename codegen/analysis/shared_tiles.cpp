#include "codegen/analysis/shared_tiles.h"

#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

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
