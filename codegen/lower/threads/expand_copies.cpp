#include <algorithm>
#include <numeric>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/nest/footprint.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr int64_t most_unrolled_passes = 32;

/// The statement for the element with row-major number `number`.
Stmt element_at(const Copy& copy, Expr number) {
  Substitution at;
  for (size_t d = copy.coordinates.size(); d-- > 0;) {
    const Expr& extent = copy.coordinates[d]->var->extent;
    at[copy.coordinates[d]] = number % extent;
    number = number / extent;
  }
  return substitute(make(copy.element), at);
}

/// The first access to global memory that does not move as a vector of `lanes`.
std::optional<Narrowing> obstacle(const Copy& copy, int64_t elements, int lanes) {
  const Expr lane = loop_variable("lane", lanes);
  const Stmt element =
      element_at(copy, loop_variable("vector", std::max<int64_t>(elements / lanes, 1)) * lanes + lane);
  std::optional<Narrowing> found;
  rewrite_accesses(element, [&](Access access, bool is_store) {
    if (found || access.buffer->space != Space::global || !uses(access.indices[0], lane)) return access;
    const Width width = width_along(access.buffer, access.indices[0], lane, lanes, is_store);
    const int bytes = size_of(access.buffer->dtype);
    if (!width.reason.empty())
      found = {access.buffer, is_store, std::min(lanes * bytes, widest_access_bytes), bytes, width.reason};
    return access;
  });
  return found;
}

/// A copy into shared memory, as `rows` runs of `run` elements. Its destination has the rows' dimension last.
struct Transposition {
  int64_t rows = 1, run = 1;
};

std::optional<Transposition> transposition_of(const Copy& copy) {
  const Exprs extents = Region{copy.coordinates}.extents();
  const auto down = std::ranges::find_if(copy.coordinates, [&](const Expr& coordinate) {
    return copy.element.buffer->space == shared && uses(copy.element.indices.back(), coordinate);
  });
  if (down == copy.coordinates.end()) return std::nullopt;
  const auto d = down - copy.coordinates.begin();
  return Transposition{*as_integer(extents[d]), *as_integer(product(std::span(extents).subspan(d + 1)))};
}

/// What a thread moves at a time: a vector from each of some neighbouring rows.
struct Piece {
  int lanes = 1, rows = 1;
};

/// Narrow elements would be stored one by one, in parts of words. So a thread transposes a block of them in
/// its registers, of the shape that takes the fewest loads and stores.
Piece piece_for(const Copy& copy, int lanes, int64_t per_thread) {
  const std::optional<Transposition> turned = transposition_of(copy);
  const DType type = copy.element.buffer->dtype;
  Piece best = {lanes, 1};
  if (!turned || turned->run % lanes != 0 || size_of(type) >= 4) return best;
  const auto accesses = [](const Piece& piece) { return 1.0 / piece.lanes + 1.0 / piece.rows; };
  for (int own = lanes; own * size_of(type) >= 4; own /= 2) {
    for (int rows = 2; rows <= widest_lanes(type) && turned->rows % rows == 0 && own * rows <= per_thread;
         rows *= 2) {
      if (accesses({own, rows}) < accesses(best)) best = {own, rows};
    }
  }
  return best;
}

/// The row-major number of a vector that is moved in turn `turn`. A copy that transposes goes a sector at a
/// time down the dimension that its destination has last, so that a wave's stores spread over the banks.
Expr vector_in_turn(const Copy& copy, const Piece& piece, const Expr& turn, const Expr& row_in_piece) {
  constexpr int64_t sector_bytes = 32;
  const std::optional<Transposition> turned = transposition_of(copy);
  if (!turned || turned->run % piece.lanes != 0) return turn;
  const int64_t rows = turned->rows / piece.rows, vectors = turned->run / piece.lanes,
                together =
                    std::gcd(vectors, sector_bytes / (piece.lanes * size_of(copy.element.buffer->dtype)));
  const Expr row = turn / together % rows, sector = turn / (together * rows) % (vectors / together);
  return ((turn / (vectors * rows) * rows + row) * piece.rows + row_in_piece) * vectors + sector * together +
         turn % together;
}

/// Neighbouring threads take neighbouring vectors, so that global memory is read or written in whole lines.
Stmt expand(const Copy& copy, Launch& launch) {
  const int64_t elements = *as_integer(product(Region{copy.coordinates}.extents()));
  int lanes = widest_lanes(copy.element.buffer->dtype);
  std::optional<Narrowing> narrowing;
  for (; lanes > 1; lanes /= 2) {
    if (elements % lanes != 0) continue;
    const auto found = obstacle(copy, elements, lanes);
    if (!found) break;
    if (!narrowing) narrowing = found;
  }
  if (narrowing) {
    narrowing->got_bytes *= lanes;
    launch.narrowings.push_back(*narrowing);
  }

  Expr thread = 0;
  for (size_t d = 3; d-- > 0;)
    thread = thread * launch.block[d] + (launch.block[d] > 1 ? launch.thread_ids[d] : Expr(0));
  const Piece piece = piece_for(copy, lanes, elements / launch.threads());
  const int64_t pieces = elements / piece.lanes / piece.rows, passes = ceil_div(pieces, launch.threads());
  const Expr pass = loop_variable("pass", passes), lane = loop_variable("lane", piece.lanes),
             row = loop_variable("row", piece.rows);
  const Expr turn = (passes > 1 ? pass * launch.threads() : Expr(0)) + thread;
  Copy guarded = copy;
  guarded.element.predicate = guarded.element.predicate && lt(turn, pieces);
  const Expr vector = vector_in_turn(copy, piece, minimum(turn, pieces - 1), piece.rows > 1 ? row : Expr(0));
  Stmt moves = make(For{lane, piece.lanes,
                        element_at(guarded, vector * piece.lanes + (piece.lanes > 1 ? lane : Expr(0))),
                        LoopKind::vectorized});
  if (piece.rows > 1) moves = make(For{row, piece.rows, moves, LoopKind::unrolled});
  return make(For{pass, passes, moves,
                  passes * piece.rows <= most_unrolled_passes ? LoopKind::unrolled : LoopKind::serial});
}

}  // namespace

void expand_copies(Launch& launch) {
  launch.body = rewrite_stmts(
      launch.body, [&](const Stmt& s) { return as<Copy>(s) != nullptr ? expand(*as<Copy>(s), launch) : s; });
}

}  // namespace lanewise::codegen
