#include <algorithm>

#include "tests/fuzz/oracle/evaluate.h"
#include "tests/fuzz/problems/stages.h"

namespace lanewise::fuzz {
namespace {

/// A dimension that a small stage can afford to repeat the reads of `x` for.
Term draw_width(Chain& chain, const Source& x, int64_t most_terms) {
  return chain.dimension(
      chain.is_large() ? 48 : static_cast<int>(std::clamp<int64_t>(most_terms / count_of(x.shape), 4, 40)));
}

/// Reads a new matrix, which is stored either way round.
Chain::Element draw_matrix(Chain& chain, const Term& rows, const Term& columns) {
  const bool is_transposed = chain.random().percent(30);
  const auto stored = [=](const Terms& pair) { return is_transposed ? Terms{pair[1], pair[0]} : pair; };
  return [=, &chain, matrix = chain.input(stored({rows, columns}))](const Terms& at) {
    return chain.read(matrix, stored(at));
  };
}

bool can_meet_itself(const Chain& chain, const Source& x, int along) {
  return x.shape.size() == 2 && (chain.is_large() || at_the_call(x.shape[1 - along]) <= 16);
}

}  // namespace

void add_contraction(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const Term& depth = x.shape[along];
  const Axis r = chain.axis(random.percent(20) ? chain.part_of(depth) : depth);
  if (can_meet_itself(chain, x, along) && random.percent(20)) {
    const Term& side = x.shape[1 - along];
    chain.define("contraction", {side, side}, [&](const Terms& at) {
      const auto row = [&](const Term& i) { return chain.read(x, with(Terms{i, i}, along, r.index)); };
      return chain.math().dot(row(at[0]), row(at[1]), {r});
    });
    return;
  }
  const Term width = draw_width(chain, x, 16'000);
  const Chain::Element weights = draw_matrix(chain, depth, width);
  chain.define("contraction", with(x.shape, along, width), [&](const Terms& at) {
    const Term a = chain.read(x, with(at, along, r.index)), b = weights({r.index, at[along]});
    return random.percent(60) ? chain.math().dot(a, b, {r})
                              : chain.math().reduce(chain.math().binary(a, b), {r});
  });
}

void add_scaled_blocks(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const int length = chain.is_large() ? random.one_of({32, 128}) : random.one_of({2, 4, 8});
  const Term width = draw_width(chain, x, 12'000), blocks = x.shape[along] / length;
  const Chain::Element weights = draw_matrix(chain, x.shape[along], width);
  const Axis block = chain.axis(blocks), r = chain.axis(length);
  const Term position = block.index * length + r.index;
  const Source scales = chain.input({blocks, width}, chain.type() == f64 ? f64 : f32);
  chain.define("scaled blocks", with(x.shape, along, width), [&](const Terms& at) {
    const Term a = chain.read(x, with(at, along, position)), b = weights({position, at[along]});
    const DType type = size_of(a->type) < 4 ? i32 : a->type;
    const Term part = Arithmetic(random, type, true).dot(cast(a, type), cast(b, type), {r});
    const Term scale = scales.at({block.index, at[along]});
    return chain.math().convert(
        Arithmetic(random, scale->type, true).dot(cast(part, scale->type), scale, {block}));
  });
}

void add_attention(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const Term& depth = x.shape[along];
  const bool is_own = can_meet_itself(chain, x, along) && (chain.is_large() || count_of(x.shape) <= 128);
  const Term keys = is_own ? x.shape[1 - along] : chain.dimension(chain.is_large() ? 48 : 6);
  const Term width = is_own ? depth : draw_width(chain, x, 2000);
  const Chain::Element own = [&](const Terms& at) {
    return chain.read(x, along == 1 ? at : Terms{at[1], at[0]});
  };
  const Chain::Element key = is_own ? own : draw_matrix(chain, keys, depth);
  const Chain::Element value = is_own ? own : draw_matrix(chain, keys, width);
  const Axis j = chain.axis(keys), d = chain.axis(depth);
  chain.define("attention", with(x.shape, along, width), [&](const Terms& at) {
    Term score = chain.math().dot(chain.read(x, with(at, along, d.index)), key({j.index, d.index}), {d});
    if (is_float(score->type) && random.percent(50)) {
      score = unary(Op::Exp, random.percent(50) ? score * 0.125 : score - reduce(Op::Max, score, {j}));
    } else {
      score = chain.math().unary(score);
    }
    const Term weighted = chain.math().dot(score, value({j.index, at[along]}), {j});
    return random.percent(50) ? weighted / chain.math().sum(score, {j}) : weighted;
  });
}

}  // namespace lanewise::fuzz
