#include "tests/fuzz/problems/stages.h"

#include "ir/visit.h"

#include "tests/fuzz/oracle/evaluate.h"

namespace lanewise::fuzz {

void add_elementwise(Chain& chain, const Source& x, int /*along*/) {
  chain.define("elementwise", x.shape,
               [&](const Terms& at) { return chain.mix(chain.read(x, at), x.shape, at); });
}

void add_rearrangement(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const Term& old = x.shape[along];
  const auto remap = [&](const char* kind, const Term& extent,
                         const std::function<Term(const Term&)>& source) {
    chain.define(kind, with(x.shape, along, extent),
                 [&](const Terms& at) { return chain.read(x, with(at, along, source(at[along]))); });
  };
  if (along > 0 && random.percent(20) && old->is_literal && at_the_call(old) > 0) {
    const int rows = along - 1;
    chain.define("flatten", with(without(x.shape, along), rows, x.shape[rows] * old), [&](const Terms& at) {
      return chain.read(x, with_inserted(with(at, rows, at[rows] / old), along, at[rows] % old));
    });
    return;
  }
  switch (random.below(x.shape.size() > 1 ? 11 : 7)) {
    case 0:
      return remap("resample", old, [&](const Term& i) { return old - 1 - i; });
    case 1:
      return remap("resample", (old + 1) / 2, [](const Term& i) { return 2 * i; });
    case 2:
      return remap("resample", old * 2, [](const Term& i) { return i / 2; });
    case 3:
      return remap("resample", old, [&](const Term& i) { return (i + 3) % old; });
    case 4:
    case 5:
    case 6:
      return remap("crop", chain.part_of(old), [](const Term& i) { return i; });
    default: {
      const int other = (along + 1) % static_cast<int>(x.shape.size());
      const auto swapped = [&](const Terms& list) {
        return with(with(list, along, list[other]), other, list[along]);
      };
      chain.define("transpose", swapped(x.shape),
                   [&](const Terms& at) { return chain.read(x, swapped(at)); });
    }
  }
}

void add_gather(Chain& chain, const Source& x, int along) {
  const Source positions = chain.integers({chain.dimension(20)}, {-3, -2, -1, 0, 1, 2, 3});
  chain.define("gather", with(x.shape, along, positions.shape[0]), [&](const Terms& at) {
    return chain.read_near(x, at, along, 3 * positions.at({at[along]}) + 5, chain.random().percent(50));
  });
}

void add_lookup(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  // The position in an empty row is 0, and the language refuses that read where a remainder can empty the
  // row.
  const bool has_remainder =
      ir::has_node(x.shape[along]->expr.node(), [](const ir::Expr& e) { return e->op == Op::Mod; });
  if (at_the_call(x.shape[along]) > 0 && random.percent(40) && !has_remainder) {
    const Axis r = chain.axis(x.shape[along]);
    const Source other = chain.input(x.shape);
    chain.define("lookup", without(x.shape, along), [&](const Terms& at) {
      const Term place = position_of(Op::Max, chain.read(x, with_inserted(at, along, r.index)), {r});
      return chain.read(other, with_inserted(at, along, place));
    });
    return;
  }
  const Source table = chain.input({16});
  chain.define("lookup", x.shape, [&](const Terms& at) {
    const Term byte = cast(x.at(at), u8), word = cast(x.at(at), i32);
    return chain.read(table,
                      {random.one_of({binary(Op::Shr, byte, 4), binary(Op::And, word, 15), word % 13 + 3})});
  });
}

void add_stencil(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const int other = random.below(x.shape.size()), reach = random.between(1, 3);
  if (at_the_call(x.shape[along]) < reach || at_the_call(x.shape[other]) < reach || random.percent(45)) {
    const bool clamps = random.percent(50);
    chain.define(clamps ? "clamped stencil" : "padded stencil", x.shape, [&](const Terms& at) {
      Term total = chain.read_near(x, at, along, at[along] - 1, clamps);
      for (int tap = 0; tap < reach; ++tap)
        total = chain.math().binary(total, chain.read_near(x, at, along, at[along] + tap, clamps));
      return total;
    });
    return;
  }
  const Terms inner = with(with(x.shape, along, x.shape[along] - reach), other, x.shape[other] - reach);
  chain.define("stencil", inner, [&](const Terms& at) {
    Term total = chain.read(x, at);
    for (int tap = 1; tap <= reach; ++tap) {
      const Terms shifted = with(at, other, at[other] + random.between(0, reach));
      total = chain.math().binary(total, chain.read(x, with(shifted, along, at[along] + tap)));
    }
    return total;
  });
}

void add_recurrence(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const bool reverse = random.percent(30);
  const Term& steps = x.shape[along];
  chain.define_recurrence(x.shape, {along, reverse}, [&](const Source& self, const Terms& at) {
    const Term done = reverse ? steps - 1 - at[along] : at[along];
    const auto earlier = [&](const Term& lag) {
      return with(at, along, reverse ? at[along] + lag : at[along] - lag);
    };
    Term total = chain.read(x, at);
    if (const int64_t count = at_the_call(steps);
        count > 0 && (count <= 48 || chain.is_large()) && random.percent(25)) {
      const Axis r = chain.axis(random.percent(30) ? minimum(done, 4) : done);
      const Term term = chain.read(self, earlier(r.index + 1)) * chain.read(x, earlier(r.index));
      return chain.math().shrink(total + chain.math().reduce(term, {r}));
    }
    for (int lag = random.one_of({1, 1, 1, 2}); lag > 0; --lag) {
      const int other = random.below(at.size());
      Terms source = earlier(lag);
      if (other != along && random.percent(25)) source[other] = maximum(at[other] - 1, 0);
      total = chain.math().binary(total, select(done >= lag, chain.read(self, source), 1));
    }
    return random.percent(60) ? chain.math().shrink(total) : total;
  });
}

}  // namespace lanewise::fuzz
