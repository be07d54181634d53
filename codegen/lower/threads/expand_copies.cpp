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

/// The row-major number of the vector that is moved in turn `turn`. A copy that transposes goes a sector at a
/// time down the dimension that its destination has last, so that a wave's stores spread over the banks.
Expr vector_in_turn(const Copy& copy, const Expr& turn, int lanes) {
  constexpr int64_t sector_bytes = 32;
  const Exprs extents = Region{copy.coordinates}.extents();
  const auto down = std::ranges::find_if(copy.coordinates, [&](const Expr& coordinate) {
    return copy.element.buffer->space == shared && uses(copy.element.indices.back(), coordinate);
  });
  if (down == copy.coordinates.end()) return turn;
  const auto d = down - copy.coordinates.begin();
  const int64_t rows = *as_integer(extents[d]), run = *as_integer(product(std::span(extents).subspan(d + 1)));
  if (run % lanes != 0) return turn;
  const int64_t vectors = run / lanes,
                together = std::gcd(vectors, sector_bytes / (lanes * size_of(copy.element.buffer->dtype)));
  const Expr row = turn / together % rows, sector = turn / (together * rows) % (vectors / together);
  return (turn / (vectors * rows) * rows + row) * vectors + sector * together + turn % together;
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
  const int64_t vectors = elements / lanes, passes = ceil_div(vectors, launch.threads());
  const Expr pass = loop_variable("pass", passes), lane = loop_variable("lane", lanes);
  const Expr vector = (passes > 1 ? pass * launch.threads() : Expr(0)) + thread;
  Copy guarded = copy;
  guarded.element.predicate = guarded.element.predicate && lt(vector, vectors);
  const Stmt element = element_at(guarded, vector_in_turn(copy, minimum(vector, vectors - 1), lanes) * lanes +
                                               (lanes > 1 ? lane : Expr(0)));
  return make(For{pass, passes, make(For{lane, lanes, element, LoopKind::vectorized}),
                  passes <= most_unrolled_passes ? LoopKind::unrolled : LoopKind::serial});
}

}  // namespace

void expand_copies(Launch& launch) {
  launch.body = rewrite_stmts(
      launch.body, [&](const Stmt& s) { return as<Copy>(s) != nullptr ? expand(*as<Copy>(s), launch) : s; });
}

}  // namespace lanewise::codegen
