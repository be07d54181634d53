// sort and top_k, on unsigned keys that order as the values do.
#include <algorithm>
#include <bit>
#include <cmath>

#include "dsl/language/sorting.h"
#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {
namespace {

Expr top_bit(DType type) { return cast(uint64_t{1} << (8 * size_of(type) - 1), ir::unsigned_like(type)); }

/// The two zeros have one key, and so have all NaNs.
Expr key_of(const Expr& x) {
  const DType type = x.dtype();
  if (type == bool_) return cast(x, u8);
  const Expr bits = bitcast(x, ir::unsigned_like(type)), sign = top_bit(type);
  if (!is_float(type)) return is_signed(type) ? bits ^ sign : bits;
  return select(isnan(x), sign | ~sign, select(x < 0, ~bits, bits | sign));
}

Expr value_of(const Expr& key, DType type) {
  if (type == bool_) return key != 0;
  const Expr sign = top_bit(type);
  return bitcast(is_float(type)    ? select(key < sign, ~key, key ^ sign)
                 : is_signed(type) ? key ^ sign
                                   : key,
                 type);
}

/// The lines of a tensor along one axis, as the rows of a matrix.
class Rows {
 public:
  Rows(const Tensor& x, size_t axis) : x_(x), axis_(axis), others_(without(x.shape(), axis)) {}

  [[nodiscard]] Expr length() const { return x_.shape()[axis_]; }

  [[nodiscard]] Expr count() const { return count_of(others_); }
  [[nodiscard]] Expr at(const Expr& row, const Expr& i) const {
    return x_.at(inserted(unravel(row, others_), axis_, i));
  }

  /// `entry(row, i)` gives the key and the position of each of the first `count` in a row.
  Ranked ranked(const Expr& count, const std::function<Tuple(const Expr& row, const Expr& i)>& entry,
                const std::string& name) const {
    const Tensors results = compute_indexed(
        with(x_.shape(), axis_, count),
        [&](const Indices& at) {
          const Tuple found =
              entry(clamp(ravel(without(at, axis_), others_), 0, this->count() - 1), at[axis_]);
          Expr value = value_of(found[0], x_.dtype());
          if (is_float(x_.dtype())) {
            // Only these have bits that their key lacks. All others read one place, which costs no traffic.
            const Expr is_lost = value == 0 || isnan(value);
            value = select(
                is_lost, x_.at(with(at, axis_, clamp(select(is_lost, found[1], 0), 0, length() - 1))), value);
          }
          return Tuple{value, cast(found[1], i64)};
        },
        Names(std::vector{name + "_values", name + "_positions"}));
    return {results[0], results[1]};
  }

 private:
  const Tensor& x_;
  size_t axis_;
  Shape others_;
};

Ranked first_sorted(const Rows& rows, const Expr& count, bool descending, const std::string& name) {
  const auto turned = [&](const Expr& key) { return descending ? ~key : key; };
  const Tensor keys = compute(
      {rows.count(), rows.length()}, [&](Expr row, Expr i) { return turned(key_of(rows.at(row, i))); },
      name + "_key");
  const dsl::Sorted sorted = dsl::sort_rows(keys, 8 * size_of(keys.dtype()) / dsl::digit_bits, name);
  return rows.ranked(
      count,
      [&](const Expr& row, const Expr& i) {
        return Tuple{turned(sorted.keys(row, i)), sorted.positions(row, i)};
      },
      name);
}

/// The k least keys of a row lie in the k chunks whose own least are least. `key(row, i)` may be read past
/// the row's end, and is greatest there.
dsl::Sorted least_keys(const Expr& rows, int64_t length, int64_t k,
                       const std::function<Expr(Expr, Expr)>& key, const std::string& name) {
  const auto chunk = static_cast<int64_t>(std::bit_floor(
      static_cast<uint64_t>(std::sqrt(2.0 * static_cast<double>(length) / static_cast<double>(k)))));
  constexpr int64_t short_row = 512, few_rows = 1024;
  if (chunk < 4 || (length <= short_row && ir::as_integer(rows.node()).value_or(few_rows) < few_rows))
    return dsl::sort_rows(compute({rows, length}, key, name + "_candidates"), 64 / dsl::digit_bits, name);
  const int64_t chunks = (length + chunk - 1) / chunk;
  const ReduceAxis j = reduce_axis(chunk, "j");
  const Tensor least = compute(
      {rows, chunks}, [&](Expr row, Expr c) { return reduce_min(key(row, c * chunk + j), j); },
      name + "_least");
  const auto padded = [](const Expr& is_inside, const Expr& value) {
    return select(is_inside, value, UINT64_MAX);
  };
  const Tensor best =
      least_keys(
          rows, chunks, k, [&](Expr row, Expr c) { return padded(c < chunks, least(row, c)); }, name)
          .positions;
  const Tensor candidates = compute(
      {rows, k * chunk},
      [&](Expr row, Expr i) {
        return key(row, clamp(best(row, i / chunk), 0, chunks - 1) * chunk + i % chunk);
      },
      name + "_candidates");
  const dsl::Sorted found = least_keys(
      rows, k * chunk, k, [&](Expr row, Expr i) { return padded(i < k * chunk, candidates(row, i)); }, name);
  const Tensor positions = compute(
      {rows, k},
      [&](Expr row, Expr n) {
        const Expr i = clamp(found.positions(row, n), 0, k * chunk - 1);
        return best(row, i / chunk) * chunk + i % chunk;
      },
      name + "_from");
  return {found.keys, positions};
}

}  // namespace

Ranked sort(const Tensor& x, int axis, bool descending) {
  const Rows rows(x, axis_of(x, axis, "sort"));
  return first_sorted(rows, rows.length(), descending, "sort");
}

Ranked top_k(const Tensor& x, int64_t k, int axis) {
  const Rows rows(x, axis_of(x, axis, "top_k"));
  const std::optional<int64_t> length = ir::as_integer(rows.length().node());
  require(k >= 0 && k <= length.value_or(k), "top_k cannot take {} from the {} along axis {} of {}", k,
          rows.length().str(), axis, described(x));
  const bool is_kept = k <= dsl::most_kept_keys;
  if (k == 0 || size_of(x.dtype()) > 4 || !length || *length > UINT32_MAX || (!is_kept && k * 8 > *length))
    return first_sorted(rows, k, true, "top_k");
  // With its position below it, no key equals another.
  const auto key = [&](Expr row, Expr i) {
    return select(i < *length, cast(~key_of(rows.at(row, i)), u64) << 32 | cast(i, u64), UINT64_MAX);
  };
  const Tensors least = is_kept ? dsl::least_of_rows(rows.count(), rows.length(), k, key, "top_k")
                                : Tensors{least_keys(rows.count(), *length, k, key, "top_k").keys};
  return rows.ranked(
      k,
      [&](const Expr& row, const Expr& i) {
        Expr found = is_kept ? least[0](row) : least[0](row, i);
        for (size_t n = 1; n < least.size(); ++n) found = select(i == n, least[n](row), found);
        return Tuple{~cast(found >> 32, ir::unsigned_like(x.dtype())), cast(cast(found, u32), i64)};
      },
      "top_k");
}

}  // namespace lanewise::ops
