#include "tests/fuzz/products.h"

#include "dsl/language/reductions.h"
#include "tests/fuzz/primitives.h"

namespace lanewise::fuzz {

Problem draw_product(Random& random) {
  Problem problem = {.kinds = {"matrix product"}};
  const DType type = random.one_of({f16, f16, bf16, bf16, i8, f32}), total = type == i8 ? i32 : f32;
  const int unit = random.one_of({1, 8, 16, 16});
  const auto extent = [&](const std::string& name, int64_t value) {
    if (!random.percent(15)) return Expr(value);
    problem.sizes[name] = value;
    return size_var(name);
  };
  const Expr batches = extent("b", random.one_of({1, 1, 2}));
  const Expr m = extent("m", int64_t{random.between(1, 144 / unit)} * unit);
  const Expr n = extent("n", int64_t{random.between(1, 80 / unit)} * unit);
  const Expr k = extent("k", int64_t{random.between(1, 112 / unit)} * unit);
  const int skipped = random.one_of({0, 0, 0, 0, 3, 16});  // columns of A before those that are read
  const bool turns_a = random.percent(30), turns_b = random.percent(50), turns_c = random.percent(15);
  const auto turned = [](bool turns, Indices list) {
    if (turns) std::swap(list[list.size() - 2], list.back());
    return list;
  };
  const Tensor a = placeholder(turned(turns_a, {batches, m, k + skipped}), type, "A");
  const Tensor b = placeholder(turned(turns_b, {k, n}), type, "B"), bias = placeholder({n}, total, "bias");
  const ReduceAxis r = reduce_axis(k, "r");
  const DType output = random.percent(50) ? total : type == i8 ? i16 : f16;
  const bool has_bias = random.percent(50);
  const auto element = [&](const Indices& given) {
    const Indices at = turned(turns_c, given);
    const Expr product = sum(cast(a.at(turned(turns_a, {at[0], at[1], r + skipped})), total) *
                                 cast(b.at(turned(turns_b, {r, at[2]})), total),
                             r);
    return cast(has_bias ? maximum(product + bias(at[2]), 0) : product, output);
  };
  const Tensor c = compute_indexed(turned(turns_c, {batches, m, n}), element, "C");
  problem.arguments = has_bias ? Arguments{a, b, bias, c} : Arguments{a, b, c};
  return problem;
}

void draw_product_steps(const Problem& problem, Session& session, Random& random) {
  Primitives step(session, random);
  const auto& result = std::get<Tensor>(problem.arguments.back());
  const Loops loops = session.schedule().loops(result);
  const bool in_warpgroups = random.percent(50);
  const auto tile = [&](const Loop& loop, int64_t box) {
    const int64_t waves = random.one_of({1, 1, 2});
    return step.split(loop, {infer, waves, random.one_of({1, 1, 1, 2}), box});
  };
  const Loops i = tile(loops[1], in_warpgroups ? 64 : random.one_of({3, 8, 16, 16, 32}));
  const Loops j =
      tile(loops[2], in_warpgroups ? random.one_of({16, 32, 32, 64}) : random.one_of({5, 8, 16, 24}));
  const int64_t depth = in_warpgroups ? random.one_of({16, 32, 32, 64}) : random.one_of({6, 16, 16, 32});
  const Loops k = step.split(loops[3], {infer, random.one_of({1, 1, 2}), depth});
  Loops order = {loops[0], i[0], j[0], i[1], j[1]};
  const Loops middle =
      random.percent(75) ? Loops{k[0], k[1], i[2], j[2]} : random.shuffled(Loops{k[0], k[1], i[2], j[2]});
  const Loops box = random.shuffled(Loops{i[3], j[3], k[2]});
  for (const Loops& level : {middle, box}) order.insert(order.end(), level.begin(), level.end());
  step.reorder(order);

  const Loop block = *step.fuse({loops[0], i[0], j[0]});
  random.percent(50) ? step.persistent(block) : step.bind(block, block_x);
  step.bind(*step.fuse({i[1], j[1]}), in_warpgroups ? warpgroup : random.one_of({warp, warp, thread_y}));
  step.tensorize(random.percent(80) ? box[0] : middle.back());
  for (const size_t operand : {0, 1}) {
    const auto& tensor = std::get<Tensor>(problem.arguments[operand]);
    if (!in_warpgroups && random.percent(60)) {
      step.cache_shared(tensor, random.percent(70) ? k[0] : random.one_of(middle));
    } else if (in_warpgroups || random.percent(50)) {
      session.attempt("cache_shared", {tensor}, {k[0]}, [](Schedule& s, const Tensors& t, const Loops& l) {
        return s.cache_shared(t[0], l[0]);
      });
    }
  }
  if (random.percent(85)) step.pipeline(k[0]);
  if (random.percent(50)) step.cache_write(result, block);
  for (int blind = random.one_of({0, 0, 0, 1, 3}); blind > 0; --blind) step.anything();
}

}  // namespace lanewise::fuzz
