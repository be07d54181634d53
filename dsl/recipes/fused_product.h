#pragma once

#include "dsl/recipes/recipe.h"

// A product whose results, the scores, are only reduced further along one of their sides, the keys. Attention
// is one; so are nearest centres, a cross-entropy of logits, and two products back to back.
namespace lanewise::dsl {

/// The two factors of a float sum of products, without the numbers and scalars that scale it.
std::optional<std::array<ir::Expr, 2>> factors_of(const ir::Stage& stage);
/// Whether the stage is a sum of products along one axis, which a recipe may move into its readers.
bool may_be_scores(const Schedule& schedule, const ir::Stage& stage);

/// A reduction along keys, with its companions and the scores that it reads. Positions are among its axes.
struct FusedProduct {
  struct Scores {
    Tensor tensor;
    size_t key_dimension;
  };
  struct Operand {
    Tensor tensor;
    bool is_streamed;         // it changes with the keys
    size_t summed_dimension;  // along which its product sums
  };
  /// All of an axis, or each run of `extent` along it, as the query heads that share their keys.
  struct Rows {
    size_t axis;
    int64_t extent;
    bool is_run = false;
  };

  std::vector<Scores> scores;
  std::vector<Operand> operands;  // one for each tile, so a tensor whose parts are read apart has several
  std::vector<Rows> rows;         // which all stream the same operands, the longest last
  std::optional<size_t> values;   // the axis that a second product adds
  int64_t depth = 0;              // of the first product
  int64_t width = 0;              // of the second
  int64_t products = 0;           // of that width
  int64_t page = 0;               // if not 0, so many keys at a time lie together, wherever data says
  DType type = f32;               // of the factors of the first
  bool has_wide_weights = false;  // a factor of the second is f32
  bool has_running_maximum = false;
};
/// Nothing if the stage does not reduce `scores` so. Other products that it reads at the same axes count too.
std::optional<FusedProduct> as_fused_product(const Schedule& schedule, const Structure& root,
                                             const Tensor& scores);

/// fused_tiles.cpp. Returns false if the scores are better stored.
bool schedule_fused_product(const Recipe& recipe, const FusedProduct& product);

/// fuse_products.cpp: finds such reductions, joins those that can share their scores, and schedules them.
bool fuse_products(Schedule& schedule, const Machine& machine, Knobs& knobs, Precision precision);

}  // namespace lanewise::dsl
