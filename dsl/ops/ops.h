#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dsl/language/tensor.h"

// Ready computes, with PyTorch's meanings. They add up f16 and bf16 in f32, and give results of the input's
// type.
namespace lanewise::ops {

/// Of the last two dimensions; the others broadcast. Integers give the type of their sum.
Tensor matmul(const Tensor& a, const Tensor& b);

/// Each list has a number for each spatial dimension, or one for all, or is empty for the default.
struct Window {
  std::vector<int64_t> stride, padding, dilation;
};
/// `x` is [batch, channels, ...], and `weight` is [filters, channels / groups, ...], in 1 to 3 dimensions.
Tensor conv(const Tensor& x, const Tensor& weight, const Window& window = {}, int64_t groups = 1);
/// `weight` is [channels, filters / groups, ...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Window& window = {}, int64_t groups = 1,
                      const std::vector<int64_t>& output_padding = {});
/// The stride defaults to `size`. Padding is ignored by a maximum, and counts as zeros in an average.
Tensor max_pool(const Tensor& x, const std::vector<int64_t>& size, const Window& window = {});
Tensor avg_pool(const Tensor& x, const std::vector<int64_t>& size, const Window& window = {});

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);
/// Along the last axis.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, double eps = 1e-6);
/// Each is [batch, heads, length, depth]; `k` and `v` may have fewer heads. The scale defaults to depth^-0.5.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal = false,
                 std::optional<double> scale = {});

/// One dimension may be -1, to be inferred.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, const std::vector<int>& order);
Tensor concatenate(const Tensors& parts, int axis = 0);
/// `widths` has (before, after) for each dimension. The modes are NumPy's: "constant", "edge", "reflect",
/// "symmetric" and "wrap".
Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
           const std::string& mode = "constant", const Expr& value = 0);

/// f32 from Philox 4x32-10. An element depends only on its row-major position, `seed` and `stream`, which are
/// integers.
Tensor random_uniform(const Shape& shape, const Expr& seed, const Expr& stream = 0);
Tensor random_normal(const Shape& shape, const Expr& seed, const Expr& stream = 0);

/// Both are stable, and take NaN as the greatest value. Positions are i64.
struct Ranked {
  Tensor values, positions;
};
Ranked sort(const Tensor& x, int axis = -1, bool descending = false);
/// The `k` greatest, greatest first.
Ranked top_k(const Tensor& x, int64_t k, int axis = -1);

}  // namespace lanewise::ops
