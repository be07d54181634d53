#pragma once

#include "dsl/recipes/matrix_form.h"
#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {

/// `down` x `across` waves or warpgroups, each with a tile of `rows` x `columns`.
struct MatrixTiling {
  int64_t down, across, rows, columns;
  int64_t split_k = 1;  // shares of the reduction, each with blocks of its own
  double cycles = 0;    // estimated

  [[nodiscard]] int64_t height() const { return down * rows; }
  [[nodiscard]] int64_t width() const { return across * columns; }
  [[nodiscard]] int64_t code() const {
    return (((split_k * 10 + down) * 10 + across) * 1000 + rows) * 1000 + columns;
  }
};

/// How a tile of some length covers the axes of one side.
struct SideTile {
  Axes axes;
  std::vector<int64_t> factors;
  int64_t count = 1;  // of such tiles
};

/// The tiles of `length` elements on the last few axes of `side`.
std::vector<SideTile> tiles_of(const Structure& root, const Axes& side, int64_t length);

struct MatrixLoops {
  std::vector<Loop> blocks, waves, inside;
};
/// The waves share out the outermost axes of the tile, so that each has consecutive rows of it.
MatrixLoops split_among_waves(const Recipe& recipe, const SideTile& tile, int64_t waves);

/// A product, on the instructions of one scope.
struct MatrixProblem {
  const Recipe& recipe;
  const MatrixForm& form;
  DType type;  // that the instructions take
  bool splits, in_warpgroups;

  /// Of the terms that the deepest instruction takes from a row.
  [[nodiscard]] int64_t instruction_bytes() const;
  /// The one that is least padded, and whose results lie in long enough runs.
  [[nodiscard]] SideTile tile_of(const Axes& side, int64_t length) const;
  /// By a model of their time, the fastest first.
  [[nodiscard]] std::vector<MatrixTiling> best_tilings() const;
};

/// Returns false, having done nothing, unless the product is a convolution that gains by keeping windows.
bool schedule_convolution(const MatrixProblem& problem, bool may_use_warpgroups);

}  // namespace lanewise::dsl
