// Matrix products and attention.
#include <algorithm>

#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Shape left = a.shape(), right = b.shape();
  require(left.size() >= 2 && right.size() >= 2 && are_equal(left.back(), right.end()[-2]),
          "matmul needs [..., m, k] and [..., k, n], but is given {} and {}", described(a), described(b));
  Shape shape = left.size() >= right.size() ? left : right;
  for (const Shape& own : {left, right}) {
    for (ptrdiff_t back = 3; back <= std::ssize(own); ++back) {
      Expr& batch = shape.end()[-back];
      if (are_equal(batch, 1)) batch = own.end()[-back];
      require(are_equal(own.end()[-back], batch) || are_equal(own.end()[-back], 1),
              "matmul cannot broadcast {} against {}", described(a), described(b));
    }
  }
  shape.end()[-2] = left.end()[-2];
  shape.back() = right.back();
  const ReduceAxis k = reduce_axis(left.back());
  return compute_indexed(
      shape,
      [&](const Indices& at) {
        const auto factor = [&](const Tensor& x, size_t summed_from_end) {
          const Shape own = x.shape();
          Indices place(at.end() - std::ssize(own), at.end());
          for (size_t d = 0; d + 2 < own.size(); ++d) place[d] = are_equal(own[d], 1) ? Expr(0) : place[d];
          const Expr value = x.at(with(place, own.size() - summed_from_end, k));
          return is_float(x.dtype()) || size_of(x.dtype()) >= 4 ? value : cast(value, i32);
        };
        return like(a, sum(factor(a, 1) * factor(b, 2), k));
      },
      "matmul");
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                 std::optional<double> scale) {
  const Shape queries = q.shape(), keys = k.shape(), values = v.shape();
  require(queries.size() == 4 && keys.size() == 4 && values.size() == 4 && is_float(q.dtype()) &&
              std::equal(keys.begin(), keys.end() - 1, values.begin(), are_equal) &&
              are_equal(queries[0], keys[0]) && are_equal(queries[3], keys[3]) &&
              (are_equal(queries[1], keys[1]) || are_equal(queries[1] % keys[1], 0)),
          "attention needs floats of [batch, heads, length, depth], where the heads of the keys divide those "
          "of the "
          "queries, but is given {}, {} and {}",
          described(q), described(k), described(v));
  const Expr group = are_equal(queries[1], keys[1]) ? Expr(1) : queries[1] / keys[1];
  const Expr factor = scale ? Expr(*scale) : rsqrt(queries[3]);
  const ReduceAxis d = reduce_axis(queries[3], "d"), j = reduce_axis(keys[2], "j");
  const auto seen = [&](const Expr& i) { return j.where(causal ? j <= i : Expr(true)); };
  const Shape rows = without(queries, 3), pairs = with(queries, 3, keys[2]);
  const Tensor S = compute(
      pairs,
      [&](Expr b, Expr h, Expr i, Expr key) {
        const Expr product = sum(q(b, h, i, d) * k(b, h / group, key, d), d);
        return scale.value_or(1) > 0 ? product : product * factor;
      },
      "scores");
  const Tensor M =
      compute(rows, [&](Expr b, Expr h, Expr i) { return reduce_max(S(b, h, i, j), seen(i)); }, "top");
  const Tensor P = compute(
      pairs,
      [&](Expr b, Expr h, Expr i, Expr key) {
        return exp((S(b, h, i, key) - M(b, h, i)) * (scale.value_or(1) > 0 ? factor : Expr(1)));
      },
      "weights");
  const Tensor L =
      compute(rows, [&](Expr b, Expr h, Expr i) { return sum(P(b, h, i, j), seen(i)); }, "total");
  return compute(
      with(queries, 3, values[3]),
      [&](Expr b, Expr h, Expr i, Expr e) {
        return like(q, sum(like(v, P(b, h, i, j)) * v(b, h / group, j, e), seen(i)) / L(b, h, i));
      },
      "attention");
}

}  // namespace lanewise::ops
