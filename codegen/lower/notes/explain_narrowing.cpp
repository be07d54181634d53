#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

namespace {

bool is_noted(const std::vector<Narrowing>& notes, const Buffer& buffer, bool is_store) {
  return std::ranges::any_of(
      notes, [&](const Narrowing& note) { return note.buffer == buffer && note.is_store == is_store; });
}

}  // namespace

std::vector<Narrowing> explain_odd_rows(const Stmt& body) {
  constexpr int64_t shortest_row = 256;
  std::vector<Narrowing> notes;
  rewrite_accesses(body, [&](Access access, bool is_store) {
    const Buffer& tensor = access.buffer;
    if (tensor->space != Space::global || access.indices.size() < 2 || is_noted(notes, tensor, is_store))
      return access;
    const int64_t row = as_integer(tensor->shape.back()).value_or(0);
    const int element = size_of(tensor->dtype);
    const auto aligned = static_cast<int>(std::gcd(row * element, int64_t{widest_access_bytes}));
    const Expr& column = access.indices.back();
    if (row >= shortest_row && aligned < widest_access_bytes && column->op != Op::Const &&
        !column->reads_memory) {
      notes.push_back({tensor, is_store, widest_access_bytes, aligned,
                       fmt::format("its rows have {} elements, which is not a multiple of {}", row,
                                   widest_access_bytes / element)});
    }
    return access;
  });
  return notes;
}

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
    if (lanes < 2 || !uses(offset, loop.var) || is_noted(notes, storage.flat, is_store)) return;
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
