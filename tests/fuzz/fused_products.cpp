#include "tests/fuzz/fused_products.h"

#include "tests/fuzz/steps/primitives.h"

namespace lanewise::fuzz {
namespace {

/// Draws the sizes and the inputs of a problem, which are its first arguments.
struct Operands {
  Random& random;
  Problem& problem;
  int unit = random.one_of({1, 8, 16, 16});

  Term extent(const std::string& name, int most) {
    const int64_t value = int64_t{random.between(1, most / unit)} * unit;
    if (!random.percent(12)) return value;
    problem.sizes[name] = value;
    return size(name, value);
  }
  Source input(const Terms& shape, DType type, const Data& data) {
    return problem.arguments.emplace_back(problem.computes.input(shape, type, data));
  }
  Source input(const Terms& shape, DType type) {
    return input(shape, type, draw_data(random, problem.flavour, type));
  }
};

Term product(const Term& a, const Term& b, const Axis& r, DType total) {
  return reduce(Op::Add, cast(a, total) * cast(b, total), {r});
}

Term over_row(Random& random, const Term& x, const Axis& j) {
  const Op combine = random.one_of({Op::Add, Op::Max, Op::Min});
  return cast(reduce(combine, x, {j}), x->type);
}

/// An elementwise function of the scores, which may also read its position, a vector or a matrix.
Source draw_adjusted(Operands& in, const Source& scores) {
  const int kind = in.random.below(6);
  const Terms& shape = scores.shape;
  const std::optional<Source> other =
      kind < 3 ? std::optional(in.input(kind == 2 ? shape : Terms{shape[kind]}, scores.type)) : std::nullopt;
  return in.problem.computes.compute(shape, [&](const Terms& at) {
    const Term score = scores.at(at);
    if (other) return score + other->at(kind == 2 ? at : Terms{at[kind]});
    if (kind == 3) return select(at[1] <= at[0], score, 1);
    return kind == 4 ? maximum(score, 0) : score - scores.at({at[0], shape[1] - 1 - at[1]});
  });
}

}  // namespace

Problem draw_chained_product(Random& random) {
  Problem problem = {.kinds = {"chained product"}};
  Operands in = {random, problem};
  Computes& computes = problem.computes;
  const DType type = random.one_of({f16, f16, bf16, bf16, i8}), total = type == i8 ? i32 : f32;
  const Term m = in.extent("m", 136), n = in.extent("n", 96), depth = in.extent("d", 48);
  const bool turns_keys = random.percent(30);
  const Source queries = in.input({m, depth}, type);
  const Source keys = in.input(turns_keys ? Terms{depth, n} : Terms{n, depth}, type);
  const Axis d = axis(depth, "d"), j = axis(n, "j");
  Source scores = computes.compute({m, n}, [&](const Terms& at) {
    const Term key = keys.at(turns_keys ? Terms{d.index, at[1]} : Terms{at[1], d.index});
    return product(queries.at({at[0], d.index}), key, d, total);
  });
  if (random.percent(60)) scores = draw_adjusted(in, scores);

  const auto row_results = [&](bool may_give_position) {
    return computes.compute({m}, [&](const Terms& at) {
      const Term score = scores.at({at[0], j.index});
      return may_give_position && random.percent(30) ? position_of(Op::Max, score, {j})
                                                     : over_row(random, score, j);
    });
  };
  const int reader = random.below(4);
  if (reader == 0) {
    row_results(true);
  } else if (reader == 1) {
    const Source of_row = row_results(false);
    computes.compute({m, n}, [&](const Terms& at) { return scores.at(at) - of_row.at({at[0]}); });
  } else {
    const Term width = in.extent("e", 64);
    const Source values = in.input({n, width}, type);
    computes.compute({m, width}, [&](const Terms& at) {
      return product(cast(scores.at({at[0], j.index}), type), values.at({j.index, at[1]}), j, total);
    });
  }
  problem.arguments.push_back(computes.sources().back());
  return problem;
}

void draw_chained_product_steps(const Problem& problem, Session& session, Random& random) {
  Primitives step(session, random);
  const Tensor& result = problem.arguments.back().tensor();
  const Loops loops = session.schedule().loops(result);
  const bool in_warpgroups = random.percent(50);
  const Loops i = step.split(
      loops[0], {infer, random.one_of({1, 2}), in_warpgroups ? 64 : random.one_of({5, 16, 16, 32})});
  const Loops j = step.split(loops.back(), {infer, random.one_of({16, 32, 32, 64, in_warpgroups ? 96 : 11})});
  Loops order = {i[0], i[1], j[0], i[2]};
  order.insert(order.end(), loops.begin() + 1, loops.end() - 1);
  order.push_back(j[1]);
  step.reorder(order);
  random.percent(35) ? step.persistent(i[0]) : step.bind(i[0], block_x);
  step.bind(i[1], in_warpgroups ? warpgroup : warp);

  const Tensors stages = session.schedule().stages();
  for (auto stage = stages.rbegin() + 1; stage != stages.rend(); ++stage) {
    if (random.percent(30) && step.compute_inline(*stage)) continue;
    const Space space = random.percent(85) ? local : shared;
    step.compute_at(*stage, random.percent(85) ? j[0] : i[1], {space});
  }
  step.tensorize(session.schedule().loops(stages[0])[0]);
  if (loops.size() == 3 && random.percent(90)) step.tensorize(i[2]);
  for (size_t n = 0; n + 1 < problem.arguments.size(); ++n) {
    const Tensor& input = problem.arguments[n].tensor();
    const Loop& at = n == 0 && random.percent(70) ? i[0] : j[0];
    if (random.percent(in_warpgroups ? 10 : 40)) {
      if (random.percent(50)) step.cache_shared(input, at);
      continue;
    }
    step.cache_shared(input, at, {});
  }
  if (random.percent(75)) step.pipeline(j[0]);
  if (random.percent(40)) step.overlap(stages[0]);
  if (random.percent(30)) step.cache_write(result, i[0]);
  for (int blind = random.one_of({0, 0, 0, 1, 3}); blind > 0; --blind) step.anything();
}

Problem draw_routed_product(Random& random) {
  constexpr int experts = 3;
  Problem problem = {.kinds = {"routed product"}};
  Operands in = {random, problem};
  const DType type = random.one_of({f16, bf16});
  const Term m = in.extent("m", 208), n = in.extent("n", 48), depth = in.extent("k", 112);
  const int group = random.one_of({16, 64, 64, 128, 256});  // of rows, which need not be a tile's
  const Source rows = in.input({1, m, depth}, type), weights = in.input({experts, n, depth}, type);
  const Term groups = (m + (group - 1)) / group;
  const Source routes = in.input({groups}, i32, draw_from(random, {-1, 0, 1, 2, 3}));
  const Source lengths = in.input({groups}, i32, draw_from(random, {-3, 0, 5, 32, 64, 70, 200}));
  const bool has_routes = random.percent(65), has_lengths = !has_routes || random.percent(40);
  problem.arguments.push_back(problem.computes.compute({1, m, n}, [&](const Terms& at) {
    const Term own = at[1] / group;
    const Term expert = has_routes ? clamp(cast(routes.at({own}), i64), 0, experts - 1) : Term(1);
    const Axis r = axis(has_lengths ? minimum(cast(lengths.at({own}), i64), depth) : depth, "r");
    return product(rows.at({at[0], at[1], r.index}), weights.at({expert, at[2], r.index}), r, f32);
  }));
  return problem;
}

}  // namespace lanewise::fuzz
