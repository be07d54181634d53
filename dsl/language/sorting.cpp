// Sorting, as scans and scatters.
#include "dsl/language/sorting.h"

#include "dsl/language/iterate.h"
#include "dsl/language/promotion.h"
#include "dsl/language/scan.h"
#include "dsl/language/writes.h"

namespace lanewise::dsl {
namespace {

constexpr int radix = 1 << digit_bits, counts_in_a_word = 4;
constexpr int tile_keys = 128;  // so that a byte holds a count

/// Moves element (row, i) of each tensor to (row, place).
Tensors permuted(const Tensors& tensors, const ir::Exprs& axes, const Expr& i, const Expr& place,
                 const std::string& name) {
  const ir::Exprs& shape = tensors[0].buffer()->shape;
  Tensors moved;
  for (const Tensor& tensor : tensors) {
    const Writes writes = {
        axes, {axes[0], as_index(place, name)}, tensor(Expr(axes[0]), i).node(), ir::lt(i.node(), shape[1])};
    moved.push_back(
        define_writes({{name + (moved.empty() ? "_keys" : "_positions")}}, shape, std::nullopt, writes));
  }
  return moved;
}

/// A key's place is the number of those that come before it.
Tensors by_counting(const Tensors& pairs, const std::string& name) {
  const Tensor& keys = pairs[0];
  const ReduceAxis j = reduce_axis(keys.shape()[1], "j");
  const Tensor rank = compute(
      keys.shape(),
      [&](Expr row, Expr i) {
        return sum(keys(row, j) < keys(row, i) || (keys(row, j) == keys(row, i) && j < i), j);
      },
      name + "_rank");
  const ir::Exprs axes = start_definition(keys.buffer()->shape, Names(name)).axes;
  return permuted(pairs, axes, Expr(axes[1]), rank.at(indices_of(axes)), name);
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

}  // namespace

Sorted sort_rows(const Tensor& keys, const Expr& digits, const std::string& name) {
  const ir::Expr& n = keys.buffer()->shape[1];
  const DType type = type_holding(n, i32, i64);
  const Tensors pairs = {keys,
                         compute(keys.shape(), [&](Expr, Expr i) { return cast(i, type); }, name + "_order")};
  const auto pass = [&](const Expr& t, const Tensors& state) { return by_digit(t, state, name); };
  const Tensors sorted =
      n->range.high <= longest_counted_row
          ? by_counting(pairs, name)
          : iterate(pairs, digits, pass, Names(std::vector{name + "_sorted", name + "_from"}));
  return {sorted[0], sorted[1]};
}

}  // namespace lanewise::dsl
