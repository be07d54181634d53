// Operators that only move elements.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {
namespace {

Expr folded(const Expr& i, const Expr& n, const std::string& mode) {
  if (mode == "edge") return i;
  if (mode == "wrap") return i % n;
  const Expr period = mode == "reflect" ? 2 * n - 2 : 2 * n, phase = i % period;
  return minimum(phase, period - phase - (mode == "reflect" ? 0 : 1));
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape wanted = shape;
  const auto open = std::ranges::find_if(wanted, [](const Expr& extent) { return are_equal(extent, -1); });
  if (open != wanted.end()) *open = count_of(x.shape()) / count_of(without(wanted, open - wanted.begin()));
  require(are_equal(count_of(wanted), count_of(x.shape())),
          "reshape cannot arrange the {} elements of {} as {} of them", count_of(x.shape()).str(),
          described(x), count_of(wanted).str());
  // Leading dimensions that stay as they are need no arithmetic.
  const Shape given = x.shape();
  const ptrdiff_t kept = std::ranges::mismatch(given, wanted, are_equal).in1 - given.begin();
  return compute_indexed(
      wanted,
      [&](const Indices& at) {
        Indices from = unravel(ravel({at.begin() + kept, at.end()}, {wanted.begin() + kept, wanted.end()}),
                               {given.begin() + kept, given.end()});
        from.insert(from.begin(), at.begin(), at.begin() + kept);
        return x.at(from);
      },
      "reshape");
}

Tensor transpose(const Tensor& x, const std::vector<int>& order) {
  std::vector<size_t> sources;
  Shape shape;
  for (const int axis : order)
    shape.push_back(x.shape()[sources.emplace_back(axis_of(x, axis, "transpose"))]);
  require(order.size() == x.shape().size() &&
              std::ranges::all_of(sources, [&](size_t d) { return std::ranges::count(sources, d) == 1; }),
          "the order ({}) must list each dimension of {} once", fmt::join(order, ", "), described(x));
  return compute_indexed(
      shape,
      [&](const Indices& at) {
        Indices from = at;
        for (size_t d = 0; d < at.size(); ++d) from[sources[d]] = at[d];
        return x.at(from);
      },
      "transpose");
}

Tensor concatenate(const Tensors& parts, int axis) {
  require(!parts.empty(), "concatenate needs at least one tensor");
  const size_t d = axis_of(parts[0], axis, "concatenate");
  std::vector<Expr> starts = {0};
  for (const Tensor& part : parts) {
    require(part.shape().size() == parts[0].shape().size() &&
                std::ranges::equal(without(part.shape(), d), without(parts[0].shape(), d), are_equal),
            "concatenate along axis {} cannot join {} and {}", axis, described(parts[0]), described(part));
    starts.push_back(starts.back() + part.shape()[d]);
  }
  return compute_indexed(
      with(parts[0].shape(), d, starts.back()),
      [&](const Indices& at) {
        const auto read = [&](size_t n) { return parts[n].at(with(at, d, at[d] - starts[n])); };
        Expr value = read(parts.size() - 1);
        for (size_t n = parts.size() - 1; n-- > 0;) value = select(at[d] < starts[n + 1], read(n), value);
        return value;
      },
      "concatenate");
}

Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths, const std::string& mode,
           const Expr& value) {
  constexpr std::array modes = {"constant", "edge", "reflect", "symmetric", "wrap"};
  require(std::ranges::count(modes, mode) > 0, "pad has no mode '{}'; its modes are {}", mode,
          fmt::join(modes, ", "));
  const Shape given = x.shape();
  require(widths.size() == given.size(),
          "pad needs (before, after) for each dimension of {}, but is given {} pairs", described(x),
          widths.size());
  Shape shape;
  for (const auto& [before, after] : widths) shape.push_back(given[shape.size()] + before + after);
  return compute_indexed(
      shape,
      [&](Indices at) {
        Expr inside = true;
        for (size_t d = 0; d < at.size(); ++d) {
          at[d] = at[d] - widths[d].first;
          inside = inside && at[d] >= 0 && at[d] < given[d];
          if (mode != "constant" && (widths[d].first > 0 || widths[d].second > 0))
            at[d] = clamp(folded(at[d], given[d], mode), 0, given[d] - 1);
        }
        return mode == "constant" ? select(inside, x.at(at), cast(value, x.dtype())) : x.at(at);
      },
      "pad");
}

}  // namespace lanewise::ops
