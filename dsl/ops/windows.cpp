// Convolutions and pooling.
#include <algorithm>
#include <limits>
#include <numeric>

#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {
namespace {

std::vector<int64_t> for_each_dimension(std::vector<int64_t> given, size_t count, int64_t least,
                                        std::string_view what) {
  require(given.size() <= 1 || given.size() == count, "{} has {} numbers, for {} spatial dimensions", what,
          given.size(), count);
  given.resize(count, given.empty() ? least : given[0]);
  require(std::ranges::min(given) >= least && std::ranges::max(given) <= std::numeric_limits<int32_t>::max(),
          "{} must be from {} to 2^31 - 1", what, least);
  return given;
}

size_t spatial_rank(const Tensor& x, std::string_view operation) {
  require(x.shape().size() >= 3 && x.shape().size() <= 5,
          "{} needs [batch, channels] and then 1 to 3 spatial dimensions, but is given {}", operation,
          described(x));
  return x.shape().size() - 2;
}

/// A window that slides over the spatial dimensions of [batch, channels, ...].
struct Sliding : Window {
  Sliding(const Window& window, const Shape& sides)
      : Window{for_each_dimension(window.stride, sides.size(), 1, "stride"),
               for_each_dimension(window.padding, sides.size(), 0, "padding"),
               for_each_dimension(window.dilation, sides.size(), 1, "dilation")} {
    for (const Expr& side : sides) taps.push_back(reduce_axis(side, std::string(1, "rst"[taps.size()])));
  }

  /// From the first tap to the last, less the padding at both ends.
  [[nodiscard]] Expr reach(size_t d) const {
    return (Expr(taps[d].extent()) - 1) * dilation[d] + 1 - 2 * padding[d];
  }
  [[nodiscard]] Shape positions_in(Shape shape) const {
    for (size_t d = 0; d < taps.size(); ++d) shape[d + 2] = (shape[d + 2] - reach(d)) / stride[d] + 1;
    return shape;
  }
  [[nodiscard]] Indices tapped(Indices at) const {
    for (size_t d = 0; d < taps.size(); ++d)
      at[d + 2] = at[d + 2] * stride[d] + taps[d] * dilation[d] - padding[d];
    return at;
  }
  [[nodiscard]] Indices in_filter(const Expr& first, const Expr& second) const {
    Indices place = {first, second};
    place.insert(place.end(), taps.begin(), taps.end());
    return place;
  }
  [[nodiscard]] ReduceAxes after(const ReduceAxis& channel) const {
    ReduceAxes axes = taps;
    axes.insert(axes.begin(), channel);
    return axes;
  }

  ReduceAxes taps;
};

Expr is_inside(const Tensor& x, const Indices& at) {
  Expr inside = true;
  for (size_t d = 2; d < at.size(); ++d) inside = inside && at[d] >= 0 && at[d] < x.shape()[d];
  return inside;
}

Expr as_factor(const Expr& x) { return is_float(x.dtype()) || size_of(x.dtype()) >= 4 ? x : cast(x, i32); }

Sliding filter_of(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups,
                  bool is_transposed) {
  const std::string_view operation = is_transposed ? "conv_transpose" : "conv";
  const Shape filter = weight.shape();
  require(filter.size() == spatial_rank(x, operation) + 2 && groups >= 1 &&
              are_equal(filter[0] % groups, 0) &&
              are_equal(x.shape()[1], is_transposed ? filter[0] : filter[1] * groups),
          "{} with {} group{} cannot apply {} to {}", operation, groups, groups == 1 ? "" : "s",
          described(weight), described(x));
  return {window, Shape(filter.begin() + 2, filter.end())};
}

Sliding pool_of(const Tensor& x, const std::vector<int64_t>& size, Window window,
                std::string_view operation) {
  const std::vector<int64_t> sides = for_each_dimension(size, spatial_rank(x, operation), 1, "size");
  if (window.stride.empty()) window.stride = sides;
  return {window, Shape(sides.begin(), sides.end())};
}

/// Where the stride and the dilation share a factor, terms land on only every few positions. Those are a
/// smaller transposed convolution, and the rest are zeros.
std::optional<Tensor> with_gaps(const Tensor& x, const Tensor& weight, const Sliding& filter, int64_t groups,
                                const Shape& shape) {
  Window dense;
  std::vector<int64_t> gaps;
  for (size_t d = 0; d < filter.taps.size(); ++d) {
    gaps.push_back(std::gcd(filter.stride[d], filter.dilation[d]));
    dense.stride.push_back(filter.stride[d] / gaps[d]);
    dense.dilation.push_back(filter.dilation[d] / gaps[d]);
  }
  if (std::ranges::max(gaps) == 1) return std::nullopt;
  const Tensor landed = conv_transpose(x, weight, dense, groups);
  return compute_indexed(
      shape,
      [&](Indices at) {
        Expr lands = true;
        for (size_t d = 0; d < gaps.size(); ++d) {
          lands = lands && (at[d + 2] + filter.padding[d]) % gaps[d] == 0;
          at[d + 2] = (at[d + 2] + filter.padding[d]) / gaps[d];
        }
        return select(lands && is_inside(landed, at), landed.at(at), 0);
      },
      "conv_transpose");
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups) {
  const Sliding filter = filter_of(x, weight, window, groups, false);
  const Expr filters = weight.shape()[0], channels = weight.shape()[1];
  const ReduceAxis c = reduce_axis(channels, "c");
  return compute_indexed(
      with(filter.positions_in(x.shape()), 1, filters),
      [&](const Indices& at) {
        const Indices from =
            with(filter.tapped(at), 1, groups == 1 ? Expr(c) : at[1] / (filters / groups) * channels + c);
        return like(x, sum(as_factor(select(is_inside(x, from), x.at(from), 0)) *
                               as_factor(weight.at(filter.in_filter(at[1], c))),
                           filter.after(c)));
      },
      "conv");
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups,
                      const std::vector<int64_t>& output_padding) {
  const Sliding filter = filter_of(x, weight, window, groups, true);
  const std::vector<int64_t> extra =
      for_each_dimension(output_padding, filter.taps.size(), 0, "output_padding");
  const Expr filters = weight.shape()[1], channels = weight.shape()[0] / groups;
  Shape shape = with(x.shape(), 1, filters * groups);
  for (size_t d = 0; d < extra.size(); ++d)
    shape[d + 2] = (shape[d + 2] - 1) * filter.stride[d] + filter.reach(d) + extra[d];
  if (const std::optional<Tensor> spread = with_gaps(x, weight, filter, groups, shape)) return *spread;
  const ReduceAxis c = reduce_axis(channels, "c");
  return compute_indexed(
      shape,
      [&](const Indices& at) {
        Indices from = with(at, 1, groups == 1 ? Expr(c) : at[1] / filters * channels + c);
        Expr lands = true;
        for (size_t d = 0; d < extra.size(); ++d) {
          const Expr spread = at[d + 2] + filter.padding[d] - filter.taps[d] * filter.dilation[d];
          lands = lands && spread % filter.stride[d] == 0;
          from[d + 2] = spread / filter.stride[d];
        }
        const Expr tap = weight.at(filter.in_filter(from[1], groups == 1 ? at[1] : at[1] % filters));
        return like(x, sum(as_factor(select(is_inside(x, from), x.at(from), 0)) * as_factor(tap),
                           filter.after(c).where(lands)));
      },
      "conv_transpose");
}

Tensor max_pool(const Tensor& x, const std::vector<int64_t>& size, const Window& window) {
  const Sliding pool = pool_of(x, size, window, "max_pool");
  return compute_indexed(
      pool.positions_in(x.shape()),
      [&](const Indices& at) {
        return like(x, reduce_max(x.at(pool.tapped(at)), pool.taps.where(is_inside(x, pool.tapped(at)))));
      },
      "max_pool");
}

Tensor avg_pool(const Tensor& x, const std::vector<int64_t>& size, const Window& window) {
  const Sliding pool = pool_of(x, size, window, "avg_pool");
  Expr area = 1;
  for (const ReduceAxis& tap : pool.taps) area = area * Expr(tap.extent());
  return compute_indexed(
      pool.positions_in(x.shape()),
      [&](const Indices& at) {
        return like(
            x, true_divide(sum(select(is_inside(x, pool.tapped(at)), x.at(pool.tapped(at)), 0), pool.taps),
                           area));
      },
      "avg_pool");
}

}  // namespace lanewise::ops
