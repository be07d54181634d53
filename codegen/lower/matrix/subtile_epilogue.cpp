#include <utility>

#include "codegen/lower/passes.h"
#include "ir/resources.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// The statement that fills `tile` from finished sums, if it is the last thing in `s` and runs just once.
Stmt epilogue_in(const Stmt& s, const Buffer& tile) {
  if (!contains<MatrixMultiply>(s)) return writes_to(s, tile) ? s : nullptr;
  if (const auto* loop = as<For>(s))
    return loop->kind == LoopKind::bound ? epilogue_in(loop->body, tile) : nullptr;
  return as<Block>(s) != nullptr ? epilogue_in(statements(s).back(), tile) : nullptr;
}

/// `epilogue` and then `copy`, for each run of as many columns as `subtile` has.
Stmt in_turns(const Stmt& epilogue, const Copy& copy, const Buffer& subtile) {
  const Buffer& tile = copy.element.value->buffer;
  const int64_t width = *as_integer(subtile->shape.back());
  Stmts turns;
  for (int64_t turn = 0; turn * width < *as_integer(tile->shape.back()); ++turn) {
    const auto to_subtile = [&](Access access, bool is_write) {
      if (access.buffer != tile) return access;
      const Expr column = std::exchange(access.indices.back(), access.indices.back() % width);
      return Access{subtile, access.indices,
                    is_write ? access.predicate && eq(column / width, turn) : access.predicate};
    };
    Copy narrow = copy;
    narrow.coordinates.back() = loop_variable(copy.coordinates.back()->var->name, width);
    const Substitution moved = {{copy.coordinates.back(), narrow.coordinates.back() + turn * width}};
    turns.push_back(rewrite_accesses(block({epilogue, substitute(make(narrow), moved)}), to_subtile));
  }
  return block(turns);
}

}  // namespace

Stmt subtile_epilogue(const Stmt& body, const Machine& machine) {
  constexpr int64_t for_alignment = 1024, shortest_row_bytes = 32;
  const int64_t excess = shared_tile_bytes(body) + for_alignment - machine.max_shared_bytes;
  if (excess <= 0) return body;
  return rewrite_stmts(body, [&](const Stmt& s) {
    Stmts code = statements(s);
    const Copy* copy = code.size() > 1 ? as<Copy>(code.back()) : nullptr;
    if (copy == nullptr || copy->element.buffer->space != Space::global || copy->coordinates.empty())
      return s;
    const Buffer& tile = copy->element.value->buffer;
    code.pop_back();
    const Stmt epilogue = contains<MatrixMultiply>(s) ? epilogue_in(block(code), tile) : nullptr;
    const int64_t columns = *as_integer(tile->shape.back());
    for (int64_t turns = 2; epilogue && columns / turns * size_of(tile->dtype) >= shortest_row_bytes;
         ++turns) {
      if (columns * size_of(tile->dtype) % (turns * shortest_row_bytes) != 0 ||
          bytes_of(tile) - bytes_of(tile) / turns < excess)
        continue;
      BufferNode description = *tile;
      description.shape.back() = columns / turns;
      description.layout = {};
      const Buffer subtile = make_buffer(std::move(description));
      return rewrite_stmts(block(code), [&](const Stmt& inner) {
        const auto* produce = as<Produce>(inner);
        if (produce != nullptr && produce->buffers[0] == tile) return make(Produce{{subtile}, produce->body});
        return inner == epilogue ? in_turns(epilogue, *copy, subtile) : inner;
      });
    }
    return s;
  });
}

}  // namespace lanewise::codegen
