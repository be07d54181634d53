#pragma once

#include <functional>
#include <optional>

#include "ir/buffer.h"

// What an index can be while some of its variables vary. What it reads from memory varies too, unless a
// function says otherwise.
namespace lanewise::ir {

using Varies = std::function<bool(const Expr& var)>;

/// Loop variables have an extent; sizes and strides have none.
bool is_size(const Expr& var);
bool depends_on(const Expr& e, const Varies& varies);
/// Whether a call can work it out: by arithmetic on the sizes in 64-bit integers, without shifts.
bool only_of_sizes(const Expr& e);

/// Inclusive, and in terms of what does not vary. An end that is unknown is undefined.
struct Bounds {
  Expr low, high;
};
Bounds bounds_of(const Expr& index, const Varies& varies);
/// Each end that is defined is only_of_sizes.
Bounds bounds_in_sizes(const Expr& index);
/// The most that an extent can be, in terms of sizes.
std::optional<Expr> largest_extent(const Expr& extent);
/// The same, or else the most that its type and the limits allow.
Expr extent_limit(const Expr& extent);
/// Whether a shape is past the limit of elements, whatever the sizes are.
bool has_too_many_elements(std::span<const Expr> shape);

/// An index lies in [base, base + extent).
struct Window {
  Expr base;
  int64_t extent = 1;
};
/// These three also ask `varies` about each Load. One that it lets pass, at a place that does not vary, is
/// fixed.
Bounds bounds_with_fixed_loads(const Expr& index, const Varies& varies);
std::optional<Window> window_of(const Expr& index, const Varies& varies);
bool reads_varying_data(const Expr& index, const Varies& varies);
/// The range of `to - from`. Unlike that difference's own range, it sees through clamps that both share.
Interval distance(const Expr& from, const Expr& to);
std::optional<Window> hull(const std::optional<Window>& a, const std::optional<Window>& b);

Expr in_bounds(const Buffer& buffer, std::span<const Expr> indices);

/// An integer as an index, clamped to the range that it is known to have.
inline Expr index_below(const Expr& end, const Expr& integer) {
  return maximum(minimum(cast(DType::index, integer), end - 1), 0);
}
/// How many values a loop's variable may take.
inline int64_t most_trips(const Expr& var) { return var->range.high + 1; }

}  // namespace lanewise::ir
