#include "codegen/lower/matrix/distribution.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Digit = Distribution::Digit;

std::vector<Digit> digits_along(const Distribution& distribution, int dimension) {
  std::vector<Digit> digits = distribution.thread_digits;
  digits.insert(digits.end(), distribution.slot_digits.begin(), distribution.slot_digits.end());
  std::erase_if(digits, [&](const Digit& digit) { return digit.dimension != dimension; });
  std::ranges::sort(digits, {}, &Digit::step);
  return digits;
}

/// Whether the digits count through a dimension with no gap and no overlap.
bool numbers_each_once(const Distribution& distribution, int dimension, int64_t extent) {
  int64_t reached = 1;
  for (const Digit& digit : digits_along(distribution, dimension)) {
    if (digit.step < reached || (digit.step > reached && reached < extent)) return false;
    reached = digit.step * digit.count;
  }
  return reached >= extent;
}

/// The coordinate that walks a dimension of the tile one element at a time, and no other dimension.
int coordinate_along(const TileAccess& access, size_t dimension) {
  const Expr& index = access.indices[dimension];
  const auto found = std::ranges::find_if(access.coordinates, [&](const Expr& var) {
    const auto uses_it = [&](const Expr& other) { return uses(other, var); };
    return uses_it(index) && !uses_any(index - var, access.coordinates) &&
           std::ranges::count_if(access.indices, uses_it) == 1 &&
           most_trips(var) <= most_trips(access.tile->shape[dimension] - 1);
  });
  return found == access.coordinates.end() ? Distribution::replicated
                                           : static_cast<int>(found - access.coordinates.begin());
}

}  // namespace

Distribution Distribution::of(const Fragment& fragment, int row_dimension, int column_dimension) {
  const auto convert = [&](std::span<const Fragment::Digit> list) {
    std::vector<Digit> digits;
    for (const auto& [count, row, column] : list) {
      if (count > 1)
        digits.push_back({count,
                          row != 0      ? row_dimension
                          : column != 0 ? column_dimension
                                        : replicated,
                          row + column});
    }
    return digits;
  };
  return {convert(fragment.thread_digits), convert(fragment.slot_digits)};
}

int64_t Distribution::slots() const {
  int64_t count = 1;
  for (const Digit& digit : slot_digits) count *= digit.count;
  return count;
}

int64_t Distribution::span(int dimension) const {
  const std::vector<Digit> digits = digits_along(*this, dimension);
  return digits.empty() ? 1 : digits.back().step * digits.back().count;
}

Exprs Distribution::element(size_t rank, Expr thread, const Exprs& slot_values) const {
  Exprs indices(rank, 0);
  const auto move = [&](const Digit& digit, const Expr& value) {
    if (digit.dimension >= 0) indices[digit.dimension] = indices[digit.dimension] + value * digit.step;
  };
  for (const Digit& digit : thread_digits) {
    move(digit, thread % digit.count);
    thread = thread / digit.count;
  }
  for (size_t n = 0; n < slot_digits.size(); ++n) move(slot_digits[n], slot_values[n]);
  return indices;
}

Distribution::Holder Distribution::holder(std::span<const Expr> indices, Expr asking) const {
  const auto number = [&](const std::vector<Digit>& digits) {
    Expr sum = 0;
    int64_t weight = 1;
    for (const Digit& digit : digits) {
      sum = sum + (digit.dimension >= 0 ? indices[digit.dimension] / digit.step : asking / weight) %
                      digit.count * weight;
      weight *= digit.count;
    }
    return sum;
  };
  return {number(thread_digits), number(slot_digits)};
}

Expr Distribution::is_first_replica(Expr thread) const {
  Expr is_first = boolean(true);
  for (const Digit& digit : thread_digits) {
    if (digit.dimension < 0) is_first = is_first && eq(thread % digit.count, 0);
    thread = thread / digit.count;
  }
  return is_first;
}

Distribution points_that_follow(const Distribution& of_tile, const TileAccess& access) {
  const auto follow = [&](const Digit& digit) {
    return Digit{digit.count,
                 digit.dimension < 0 ? Distribution::replicated : coordinate_along(access, digit.dimension),
                 digit.step};
  };
  Distribution points;
  for (const Digit& digit : of_tile.thread_digits) points.thread_digits.push_back(follow(digit));
  for (const Digit& digit : of_tile.slot_digits) {
    Digit moved = follow(digit);
    if (moved.dimension < 0) continue;
    // A loop over the whole tile takes its padding too, which matrix instructions read.
    const Expr& extent = access.coordinates[moved.dimension]->var->extent;
    if (extent != access.tile->shape[digit.dimension])
      moved.count = std::min(moved.count, ceil_div(*as_integer(extent), moved.step));
    if (moved.count > 1) points.slot_digits.push_back(moved);
  }
  return points;
}

std::optional<Distribution> tile_that_follows(const Distribution& of_points, const TileAccess& access,
                                              const ExprSet& unrollable, int unused) {
  std::vector<Digit> moves(access.coordinates.size(), {.dimension = unused}), of_loops;
  for (int d = 0; d < std::ssize(access.indices); ++d) {
    const Affine index(access.indices[d]);
    if (index.constant != 0) return std::nullopt;
    for (const auto& [atom, coefficient] : index.terms) {
      const size_t coordinate = std::ranges::find(access.coordinates, atom) - access.coordinates.begin();
      const bool is_coordinate = coordinate < moves.size();
      if (coefficient < 0 || (is_coordinate ? moves[coordinate].dimension >= 0 : !unrollable.contains(atom)))
        return std::nullopt;
      const Digit move = {most_trips(atom), d, coefficient};
      if (is_coordinate) moves[coordinate] = move;
      if (!is_coordinate && move.count > 1) of_loops.insert(of_loops.begin(), move);
    }
  }
  const auto follow = [&](const Digit& digit) {
    return digit.dimension < 0 ? digit
                               : Digit{digit.count, moves[digit.dimension].dimension,
                                       digit.step * moves[digit.dimension].step};
  };
  Distribution tile;
  for (const Digit& digit : of_points.thread_digits) tile.thread_digits.push_back(follow(digit));
  for (const Digit& digit : of_points.slot_digits) {
    if (follow(digit).dimension >= 0) tile.slot_digits.push_back(follow(digit));
  }
  tile.slot_digits.insert(tile.slot_digits.end(), of_loops.begin(), of_loops.end());
  for (int d = 0; d < std::ssize(access.indices); ++d) {
    if (!numbers_each_once(tile, d, *as_integer(access.tile->shape[d]))) return std::nullopt;
  }
  return tile;
}

Distribution completed(Distribution of_points, const Exprs& coordinates, size_t count) {
  for (int coordinate = static_cast<int>(count); coordinate-- > 0;) {
    const int64_t extent = most_trips(coordinates[coordinate]);
    int64_t reached = of_points.span(coordinate);
    if (reached > 1) continue;
    for (Digit& digit : of_points.thread_digits) {
      if (digit.dimension >= 0 || reached >= extent) continue;
      digit = {digit.count, coordinate, reached};
      reached *= digit.count;
    }
    if (reached < extent) of_points.slot_digits.push_back({ceil_div(extent, reached), coordinate, reached});
  }
  return of_points;
}

}  // namespace lanewise::codegen
