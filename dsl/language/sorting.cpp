// Sorting, as scans and scatters.
#include "dsl/language/sorting.h"

#include <algorithm>
#include <bit>

#include "dsl/language/iterate.h"
#include "dsl/language/promotion.h"
#include "dsl/language/scan.h"
#include "dsl/language/writes.h"
#include "ir/search.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

constexpr int radix = 1 << digit_bits, counts_in_a_word = 4;
constexpr int tile_keys = 128;  // so that a byte holds a count
constexpr int64_t longest_merged_row = 8192;

/// Moves the key and the position at (row, i) to (row, place).
Tensors permuted(const Tensors& pairs, const ir::Exprs& axes, const Expr& i, const Expr& place,
                 const std::string& name) {
  const ir::Exprs& shape = pairs[0].buffer()->shape;
  ir::Definition moved = {{name + "_keys", name + "_positions"}, axes};
  moved.scatter = {start_definition(shape, Names(name)).axes, {}, ir::lt(i.node(), shape[1])};
  moved.indices = {axes[0], as_index(place, name)};
  for (const Tensor& tensor : pairs) moved.values.push_back(tensor(Expr(axes[0]), i).node());
  return define_proved(shape, std::move(moved));
}

/// Sorts each `run` of keys: a key's place is the number of those that come before it.
Tensors by_counting(const Tensors& pairs, int64_t run, const std::string& name) {
  const Tensor& keys = pairs[0];
  const Expr n = keys.shape()[1];
  const ReduceAxis j = reduce_axis(run, "j");
  const Tensor rank = compute(
      {keys.shape()[0], (n + run - 1) / run, run},
      [&](Expr row, Expr tile, Expr i) {
        // A key past the end is the greatest, and comes after its equals.
        const auto key = [&](const Expr& at) {
          return select(tile * run + at < n, keys(row, tile * run + at), ~cast(0, keys.dtype()));
        };
        return sum(key(j) < key(i) || (key(j) == key(i) && j < i), j);
      },
      name + "_rank");
  const ir::Exprs axes = start_definition(keys.buffer()->shape, Names(name)).axes;
  const Expr i(axes[1]);
  return permuted(pairs, axes, i, i / run * run + clamp(rank(Expr(axes[0]), i / run, i % run), 0, run - 1),
                  name);
}

/// Merges each `ways` sorted runs. A key goes after those that a search finds before it in each of the
/// others.
Tensors by_merging(const Tensors& pairs, int64_t run, int64_t ways, const std::string& name) {
  const ir::Buffer& keys = pairs[0].buffer();
  const ir::Exprs axes = start_definition(keys->shape, Names(name)).axes;
  const ir::Expr &i = axes[1], key = ir::load(keys, axes), own = i / run % ways;
  const ir::Expr first = i / (run * ways) * (run * ways);
  ir::Expr place = first + i % run;
  for (int64_t step = 1; step < ways; ++step) {
    const ir::Expr other = (own + step) % ways, start = first + other * run;
    place = place + ir::partition_point(run, [&](const ir::Expr& position) {
              const ir::Expr is_inside = ir::lt(start + position, keys->shape[1]);
              const ir::Expr found =
                  ir::select(is_inside, ir::load(keys, {axes[0], start + position}), ir::zero(key->type));
              return is_inside && (ir::lt(found, key) || (ir::eq(found, key) && ir::lt(other, own)));
            });
  }
  return permuted(pairs, axes, Expr(i), Expr(place), name);
}

/// Where few keys are compared in all, launches cost more than comparisons do.
Tensors by_comparing(Tensors pairs, const std::string& name) {
  constexpr int64_t short_run = 32, longest_run = 512, few_comparisons = 1 << 28, most_ways = 4;
  const ir::Exprs shape = pairs[0].buffer()->shape;
  const int64_t length = std::max<int64_t>(shape[1]->range.high, 1);
  const bool is_small = length <= longest_run && shape[0]->range.high <= few_comparisons / (length * length);
  int64_t run = is_small || length <= 2 * short_run ? length : short_run;
  if (run < length && std::bit_width<uint64_t>((length - 1) / run) % 2 == 1) run *= 2;
  pairs = by_counting(pairs, run, name);
  for (; run < length; run *= most_ways)
    pairs = by_merging(pairs, run, std::min(most_ways, ir::ceil_div(length, run)), name);
  return pairs;
}

Expr count_in(const Tuple& words, const Expr& digit) {
  Expr word = words[0];
  for (size_t n = 1; n < words.size(); ++n) word = select(digit / counts_in_a_word == n, words[n], word);
  return (word >> (digit % counts_in_a_word * 8)) & 0xff;
}

Tuple read(const Tensors& tensors, const Indices& at) {
  Tuple values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.at(at));
  return values;
}

/// One pass of a radix sort. A key goes after those with smaller digits, then those with the same one in
/// earlier tiles, and then those earlier in its own tile.
Tensors by_digit(const Expr& pass, const Tensors& pairs, const std::string& name) {
  const Tensor& keys = pairs[0];
  const DType position = pairs[1].dtype();
  const Expr rows = keys.shape()[0], n = keys.shape()[1], tiles = (n + tile_keys - 1) / tile_keys;
  const auto digit_at = [&](const Expr& row, const Expr& i) {
    return cast(keys(row, i) >> cast(pass * digit_bits, keys.dtype()), u32) & (radix - 1);
  };
  const auto marks = [&](const Indices& at) {
    const Expr i = at[1] * tile_keys + at[2], digit = digit_at(at[0], i);
    Tuple words;
    for (int word = 0; word < radix / counts_in_a_word; ++word)
      words.push_back(
          select(i < n, select(digit / counts_in_a_word == word, 1 << (digit % counts_in_a_word * 8), 0), 0));
    return words;
  };
  const auto words_of = [&](const std::string& what) {
    return Names(std::vector<std::string>(radix / counts_in_a_word, name + what));
  };
  const Tensors counts = compute_indexed(
      {rows, tiles},
      [&](const Indices& at) {
        const ReduceAxis j = reduce_axis(tile_keys, "j");
        Tuple words = marks({at[0], at[1], j});
        for (Expr& word : words) word = sum(word, j);
        return words;
      },
      words_of("_counts"));
  const Tensor starts = scan(
      {rows, tiles * radix},
      [&](Expr row, Expr run) {
        const Expr count = count_in(read(counts, {row, (run - 1) % tiles}), cast((run - 1) / tiles, u32));
        return select(run > 0, cast(count, position), 0);
      },
      name + "_starts");
  const Tensors ranks = scan_indexed({rows, tiles, tile_keys}, marks, words_of("_ranks"));

  const ir::Exprs axes = start_definition(ranks[0].buffer()->shape, Names(name)).axes;
  const Indices at = indices_of(axes);
  const Expr i = at[1] * tile_keys + at[2], digit = digit_at(at[0], i);
  const Expr start = starts(at[0], Expr(as_index(digit, name)) * tiles + at[1]);
  return permuted(pairs, axes, i,
                  clamp(start + cast(count_in(read(ranks, at), digit), position) - 1, 0, n - 1), name);
}

void order(ir::Expr& low, ir::Expr& high) {
  const ir::Expr swaps = ir::lt(high, low);
  std::tie(low, high) = std::pair(ir::select(swaps, high, low), ir::select(swaps, low, high));
}

/// These two take a power of two of keys. Here they rise and then fall.
void sort_bitonic(std::span<ir::Expr> keys) {
  for (size_t distance = keys.size() / 2; distance > 0; distance /= 2) {
    for (size_t n = 0; n < keys.size(); ++n) {
      if ((n & distance) == 0) order(keys[n], keys[n + distance]);
    }
  }
}

void sort_by_network(std::span<ir::Expr> keys) {
  if (keys.size() < 2) return;
  const auto falling = keys.last(keys.size() / 2);
  sort_by_network(keys.first(falling.size()));
  sort_by_network(falling);
  std::ranges::reverse(falling);
  sort_bitonic(keys);
}

}  // namespace

Sorted sort_rows(const Tensor& keys, const Expr& digits, const std::string& name) {
  const ir::Expr& n = keys.buffer()->shape[1];
  const DType type = type_holding(n, i32, i64);
  const Tensors pairs = {keys,
                         compute(keys.shape(), [&](Expr, Expr i) { return cast(i, type); }, name + "_order")};
  const auto pass = [&](const Expr& t, const Tensors& state) { return by_digit(t, state, name); };
  const Tensors sorted =
      n->range.high <= longest_merged_row
          ? by_comparing(pairs, name)
          : iterate(pairs, digits, pass, Names(std::vector{name + "_sorted", name + "_from"}));
  return {sorted[0], sorted[1]};
}

Tensors least_of_rows(const Expr& rows, const Expr& length, int64_t count,
                      const std::function<Expr(Expr, Expr)>& key, const std::string& name) {
  const auto kept = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  ir::Reducer merge = {.name = "least"};
  for (int64_t n = 0; n < kept; ++n) {
    merge.left.push_back(ir::variable("a", {u64}));
    merge.right.push_back(ir::variable("b", {u64}));
    merge.identity.push_back(ir::constant(u64, ir::highest(u64)));
  }
  for (int64_t n = 0; n < kept; ++n)
    merge.combined.push_back(ir::minimum(merge.left[n], merge.right[kept - 1 - n]));
  sort_bitonic(merge.combined);

  constexpr int64_t lanes = 4;  // neighbouring groups read neighbouring keys, as vectors
  const ir::Exprs shape = {as_index(rows, name)};
  ir::Definition least = start_definition(shape, Names(std::vector<std::string>(count, name + "_least")));
  const ir::Expr groups = ir::ceil_div(as_index(length, name), kept * lanes) * lanes,
                 group = ir::loop_variable("group", groups);
  ir::Reduction reduction = {std::make_shared<const ir::Reducer>(std::move(merge)), {}, {group}, {groups}};
  for (int64_t n = 0; n < kept; ++n)
    reduction.values.push_back(key(Expr(least.axes[0]), Expr(groups * n + group)).node());
  sort_by_network(reduction.values);
  for (int n = 0; n < count; ++n) least.values.push_back(ir::reduce(reduction, n));
  return define_proved(shape, std::move(least));
}

}  // namespace lanewise::dsl
