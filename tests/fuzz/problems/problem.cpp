#include "tests/fuzz/problems/problem.h"

#include <array>

#include "tests/fuzz/problems/stages.h"

namespace lanewise::fuzz {
namespace {

using AddStage = void (*)(Chain&, const Source&, int);

AddStage draw_cheap_stage(Random& random) {
  return random.one_of({add_elementwise, add_elementwise, add_elementwise, add_rearrangement,
                        add_rearrangement, add_gather, add_lookup, add_stencil, add_stencil, add_stencil,
                        add_recurrence, add_recurrence});
}

AddStage draw_costly_stage(Random& random) {
  return random.one_of({add_reductions, add_reductions, add_reductions, add_reductions, add_reductions,
                        add_normalization, add_normalization, add_softmax, add_window, add_window, add_bins,
                        add_contraction, add_contraction, add_contraction, add_scaled_blocks, add_attention});
}

void add_broadcast(Chain& chain, const Source& x) {
  const Source other = chain.input({chain.dimension(70)});
  chain.define("broadcast", other.shape, [&](const Terms& at) {
    return chain.math().binary(chain.read(x, {}), chain.read(other, at));
  });
}

}  // namespace

Problem draw_problem(Random& random, Scale scale) {
  Chain chain(random, scale);
  const int rank = random.one_of({1, 1, 2, 2, 2, 2, 2, 3, 3, 4});
  Terms shape;
  while (std::ssize(shape) < rank) shape.push_back(chain.dimension(std::array{300, 48, 12, 6}[rank - 1]));
  chain.start(shape);
  int costly_stages = 0;
  for (int stages = random.one_of({1, 1, 1, 2, 2, 2, 3, 3, 4}); stages > 0; --stages) {
    if (random.percent(12)) chain.draw_type();
    const Source x = chain.last();
    if (x.shape.empty()) {
      add_broadcast(chain, x);
      continue;
    }
    const int along =
        random.percent(45) ? static_cast<int>(x.shape.size()) - 1 : random.below(x.shape.size());
    const bool is_costly = random.percent(chain.is_large() ? 75 : 55) && ++costly_stages <= 2;
    (is_costly ? draw_costly_stage(random) : draw_cheap_stage(random))(chain, x, along);
  }
  return chain.finish();
}

}  // namespace lanewise::fuzz
