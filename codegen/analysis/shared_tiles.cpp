#include "codegen/analysis/shared_tiles.h"

#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Buffer stack_of(const Buffer& tile, int64_t count) {
  BufferNode stack = *tile;
  stack.shape.insert(stack.shape.begin(), count);
  stack.layout = {};
  return make_buffer(std::move(stack));
}

bool has_users_layout(const Buffer& tile) {
  return tile->wanted.kind != LayoutChoice::Kind::automatic &&
         tile->wanted.kind != LayoutChoice::Kind::tma_swizzled;
}

}  // namespace lanewise::codegen
