#pragma once

#include "dsl/recipes/matrix_form.h"

namespace lanewise::dsl {

/// A product in which a small filter slides over an image, so that neighbouring results read the same
/// elements.
struct ConvolutionForm {
  ProductOperand image, filter;
  Axes pixels, filters;  // that only the image has, and only the filter
  Axes phases;           // that interleave with pixels in the result, as in a transposed convolution
  Axes groups;           // the other spatial axes
  Axes taps, channels;   // the reduced axes that slide, and the others

  /// Of the channels, together with so many of the last tap axes.
  [[nodiscard]] int64_t terms(const Structure& stage, size_t joined_taps) const {
    return stage.points(channels) * stage.points(last(taps, joined_taps));
  }
};

std::optional<ConvolutionForm> as_convolution(const Structure& stage, const MatrixForm& product);

}  // namespace lanewise::dsl
