#include "tests/fuzz/products.h"

#include "tests/fuzz/steps/primitives.h"

namespace lanewise::fuzz {

Problem draw_product(Random& random) {
  using enum Flavour;
  Problem problem = {.kinds = {"matrix product"}};
  const DType type = random.one_of({f16, f8e5m2, bf16, bf16, i8, f32, f16, f64}),
              total = ir::sum_type_of(type);
  // Matrix instructions round f32 operands, which leaves only whole numbers as they are.
  if (type != f32) problem.flavour = random.one_of({whole, whole, inexact, spiked, tiny});
  const auto input = [&](const Terms& shape, DType dtype) {
    return problem.computes.input(shape, dtype, draw_data(random, problem.flavour, dtype));
  };
  const int unit = random.one_of({1, 8, 16, 16});
  const auto extent = [&](const std::string& name, int64_t value) {
    if (!random.percent(15)) return Term(value);
    problem.sizes[name] = value;
    return size(name, value);
  };
  const Term batches = extent("b", random.one_of({1, 1, 2}));
  const Term m = extent("m", int64_t{random.between(1, 144 / unit)} * unit);
  const Term n = extent("n", int64_t{random.between(1, 80 / unit)} * unit);
  const Term k = extent("k", int64_t{random.between(1, 112 / unit)} * unit);
  const int skipped = random.one_of({0, 0, 0, 0, 3, 16});  // columns of A before those that are read
  const bool turns_a = random.percent(30), turns_b = random.percent(50), turns_c = random.percent(15);
  const auto turned = [](bool turns, Terms list) {
    if (turns) std::swap(list[list.size() - 2], list.back());
    return list;
  };
  const Source a = input(turned(turns_a, {batches, m, k + skipped}), type);
  const Source b = input(turned(turns_b, {k, n}), type), bias = input({n}, total);
  const Axis r = axis(k, "r");
  const DType output = random.percent(50) ? total : type == i8 ? i16 : f16;
  const bool has_bias = random.percent(50);
  problem.computes.compute(turned(turns_c, {batches, m, n}), [&](const Terms& given) {
    const Terms at = turned(turns_c, given);
    const Term left = cast(a.at(turned(turns_a, {at[0], at[1], r.index + skipped})), total);
    const Term product = reduce(Op::Add, left * cast(b.at(turned(turns_b, {r.index, at[2]})), total), {r});
    return cast(has_bias ? maximum(product + bias.at({at[2]}), 0) : product, output);
  });
  problem.arguments = problem.computes.sources();
  return problem;
}

void draw_product_steps(const Problem& problem, Session& session, Random& random) {
  Primitives step(session, random);
  const auto& result = problem.arguments.back().tensor();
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
    const auto& tensor = problem.arguments[operand].tensor();
    if (!in_warpgroups && random.percent(60)) {
      step.cache_shared(tensor, random.percent(70) ? k[0] : random.one_of(middle));
    } else if (in_warpgroups || random.percent(50)) {
      step.cache_shared(tensor, k[0], {});
    }
  }
  if (random.percent(85)) step.pipeline(k[0]);
  if (random.percent(50)) step.cache_write(result, block);
  for (int blind = random.one_of({0, 0, 0, 1, 3}); blind > 0; --blind) step.anything();
}

}  // namespace lanewise::fuzz
