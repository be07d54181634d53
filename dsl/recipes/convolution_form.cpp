#include "dsl/recipes/convolution_form.h"

#include <algorithm>

#include "ir/visit.h"

namespace lanewise::dsl {

std::optional<ConvolutionForm> as_convolution(const Structure& stage, const MatrixForm& product) {
  constexpr int64_t longest_filter = 32, fewest_pixels = 64;
  if (product.operands.size() != 2 || product.sums > 1 || product.scaled_terms > 0 || product.unpacks(true) ||
      product.unpacks(false) || product.operands[0].tensor == product.operands[1].tensor ||
      size_of(product.type) == 1)
    return {};
  const auto var = [&](size_t axis) { return stage.stage.axes[axis].var; };
  const auto meets = [&](const ir::Exprs& indices, size_t axis, const Axes& others) {
    return std::ranges::any_of(indices, [&](const ir::Expr& index) {
      return ir::uses(index, var(axis)) &&
             std::ranges::any_of(others, [&](size_t other) { return ir::uses(index, var(other)); });
    });
  };
  for (const size_t side : {0, 1}) {
    ConvolutionForm form = {product.operands[side], product.operands[1 - side]};
    form.pixels = without(without(form.image.axes, form.filter.axes), stage.reduced);
    for (const size_t axis : without(stage.spatial, form.pixels)) {
      const bool is_phase =
          meets(stage.stage.results[0].indices, axis, form.pixels) && stage.is_constant({axis});
      const bool is_filter = contains(form.filter.axes, axis) && !contains(form.image.axes, axis);
      (is_phase ? form.phases : is_filter ? form.filters : form.groups).push_back(axis);
    }
    for (const size_t axis : stage.reduced)
      (meets(form.image.indices, axis, form.pixels) ? form.taps : form.channels).push_back(axis);
    const auto is_short = [&](size_t axis) {
      return stage.is_constant({axis}) && stage.extent(axis) <= longest_filter;
    };
    if (!form.taps.empty() && stage.points(form.taps) * stage.points(form.phases) > 1 &&
        std::ranges::all_of(form.taps, is_short) && form.filters.size() == 1 &&
        stage.points(form.pixels) >= fewest_pixels && !stage.read_of(form.image.tensor).is_gather())
      return form;
  }
  return {};
}

}  // namespace lanewise::dsl
