#pragma once

#include "tests/fuzz/problems/chain.h"

// Each adds a stage or a few that read `x`, and work along one of its dimensions.
namespace lanewise::fuzz {

// stages.cpp
void add_elementwise(Chain& chain, const Source& x, int along);
void add_rearrangement(Chain& chain, const Source& x, int along);
void add_gather(Chain& chain, const Source& x, int along);
/// Reads at indices that only their own values keep in bounds.
void add_lookup(Chain& chain, const Source& x, int along);
void add_stencil(Chain& chain, const Source& x, int along);
void add_recurrence(Chain& chain, const Source& x, int along);

// reductions.cpp
void add_reductions(Chain& chain, const Source& x, int along);
/// Combines each element with reductions of its row, or of a part of it.
void add_normalization(Chain& chain, const Source& x, int along);
void add_softmax(Chain& chain, const Source& x, int along);
/// A convolution or a pooling.
void add_window(Chain& chain, const Source& x, int along);
/// Sums each cell of `x` into bins by value, as a bilateral grid does.
void add_bins(Chain& chain, const Source& x, int along);

// contractions.cpp
void add_contraction(Chain& chain, const Source& x, int along);
/// A product with a scale for each block of its reduction.
void add_scaled_blocks(Chain& chain, const Source& x, int along);
/// A product whose operand is a function of another, in one compute.
void add_attention(Chain& chain, const Source& x, int along);

}  // namespace lanewise::fuzz
