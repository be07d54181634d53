#include <algorithm>
#include <bit>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

std::vector<Narrowing> explain_narrowing(const Stmt& rolled, const StorageMap& tiles) {
  std::vector<Narrowing> notes;
  const auto explain = [&](const For& loop, const Access& access, bool is_store) {
    Storage storage = {access.buffer, access.buffer->layout};
    if (access.buffer->space == shared) {
      // The compiler weighs the layouts that it picks, and a tile in another order was asked for.
      const bool is_own_fill = is_store && !access.indices.empty() &&
                               (!has_users_layout(access.buffer) || !uses(access.indices.back(), loop.var));
      if (is_own_fill || !tiles.contains(access.buffer)) return;
      storage = tiles.at(access.buffer);
    }
    const Expr offset = storage.layout.offset_of(access.indices);
    const auto lanes = static_cast<int>(loop.extent->range.high);
    const auto is_noted = [&](const Narrowing& note) {
      return note.buffer == storage.flat && note.is_store == is_store;
    };
    if (lanes < 2 || !uses(offset, loop.var) || std::ranges::any_of(notes, is_noted)) return;
    const Width width = width_along(storage.flat, offset, loop.var, lanes, is_store);
    const int element = size_of(access.buffer->dtype);
    const int asked = std::min<int>(std::bit_floor<unsigned>(lanes) * element, widest_access_bytes);
    if (!width.reason.empty())
      notes.push_back({storage.flat, is_store, asked, width.lanes * element, width.reason});
  };
  for_each_stmt(rolled, [&](const Stmt& s) {
    const auto* loop = as<For>(s);
    if (loop == nullptr || loop->kind != LoopKind::vectorized) return;
    rewrite_accesses(loop->body, [&](Access access, bool is_store) {
      if (access.buffer->space != local) explain(*loop, access, is_store);
      return access;
    });
  });
  return notes;
}

}  // namespace lanewise::codegen
