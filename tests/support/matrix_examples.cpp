#include "tests/support/matrix_examples.h"

#include <cstdlib>

#include "dsl/language/reductions.h"
#include "targets/build/build.h"

namespace lanewise::testing {

Arguments matmul(const Expr& m, const Expr& n, const Expr& k, const MatmulOptions& options) {
  const DType total = ir::sum_type_of(options.type);
  const Tensor a = placeholder(options.a_transposed ? Shape{k, m} : Shape{m, k}, options.type, "A");
  const Tensor b = placeholder(options.b_transposed ? Shape{n, k} : Shape{k, n}, options.type, "B");
  const Tensor bias = placeholder({n}, total, "bias");
  const auto r = reduce_axis(k, "k");
  const auto element = [&](const Expr& first, const Expr& second) {
    const Expr &i = options.c_transposed ? second : first, &j = options.c_transposed ? first : second;
    const Expr product = sum(cast(options.a_transposed ? a(r, i) : a(i, r), total) *
                                 cast(options.b_transposed ? b(j, r) : b(r, j), total),
                             r);
    return options.output ? cast(maximum(product + bias(j), 0), *options.output) : product;
  };
  const Tensor c = compute(options.c_transposed ? Shape{n, m} : Shape{m, n}, element, "C");
  return options.output ? Arguments{a, b, bias, c} : Arguments{a, b, c};
}

Schedule tensorized(const Arguments& arguments, const MatrixTiles& tiles) {
  Schedule s(arguments);
  const auto& c = std::get<Tensor>(arguments.back());
  const auto [i, j, k] = s.loops<3>(c);
  const auto [bi, wi, ii] = s.split(i, {infer, tiles.down, tiles.rows});
  const auto [bj, wj, jj] = s.split(j, {infer, tiles.across, tiles.columns});
  const auto [ko, ki] = s.split(k, tiles.depth);
  s.reorder(bi, bj, wi, wj, ko, ii, jj, ki);
  const Loop block = s.fuse(bi, bj);
  tiles.persistent > 0 ? s.persistent(block, {tiles.persistent}) : s.bind_thread(block, block_x);
  s.bind_thread(s.fuse(wi, wj), tiles.axis);
  s.tensorize(ii, {tiles.precision});
  if (tiles.gathers) s.cache_write(c, block, {shared});
  if (tiles.buffers == 0) return s;
  s.cache_shared(std::get<Tensor>(arguments[0]), ko);
  s.cache_shared(std::get<Tensor>(arguments[1]), ko);
  s.pipeline(ko, tiles.buffers);
  return s;
}

Runners with_matrix_devices(Runners runners) {
  const bool is_given = std::getenv("LANEWISE_TEST_RUNNERS") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  if (is_given) return default_runners();
  for (const std::string& target : compiled_targets()) {
    if (target != "cuda" && target != "rocm") continue;
    if (machine_of(target).matrix_instructions.size() >= 3) runners.push_back(target);
  }
  return runners;
}

}  // namespace lanewise::testing
