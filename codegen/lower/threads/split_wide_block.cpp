#include "codegen/lower/passes.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/support/wide_block.h"

namespace lanewise::codegen {

using namespace ir;

Stmt split_wide_block(const Launch& launch) {
  const int blocks = wide_block::blocks_for(launch.block[0]);
  const std::vector<Buffer> exchanges = blocks > 1 ? buffers_in(launch, shared) : std::vector<Buffer>{};
  Stmt body = launch.body;
  for (const Buffer& exchange : exchanges) {
    BufferNode spread = *exchange;
    spread.cluster_blocks = blocks;
    body = replace_tile(body, exchange, make_buffer(std::move(spread)));
  }
  // A block's shared memory ends with it, and the others may still be reading there.
  return exchanges.empty() ? body : block({body, make(Barrier{})});
}

}  // namespace lanewise::codegen
