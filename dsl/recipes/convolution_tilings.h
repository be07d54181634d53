#pragma once

#include "dsl/recipes/convolution_form.h"
#include "dsl/recipes/matrix_tilings.h"

namespace lanewise::dsl {

/// Its waves' rows are filters, and their columns pixels.
struct ConvolutionTiling {
  MatrixTiling waves;
  SideTile pixels;
  size_t own_phases = 0;   // how many of the last phase axes one block computes
  size_t outer_taps = 0;   // how many of the first tap axes the main loop runs over
  size_t joined_taps = 0;  // how many of the last ones join the channels in an instruction's terms
  int64_t depth = 0;       // of those terms, in one trip
  int64_t bytes = 0;       // of both operands' tiles
  int buffers = 1;
  bool may_gather = false;  // its phases interleave, and fill a box that can leave through shared memory

  [[nodiscard]] int64_t code() const { return waves.code() * 10 + static_cast<int64_t>(own_phases); }
};

/// By a model of their time, the fastest first.
std::vector<ConvolutionTiling> best_tilings(const MatrixProblem& problem, const ConvolutionForm& form);

}  // namespace lanewise::dsl
