#include "tests/fuzz/programs/steps.h"

#include "ir/plan/queries.h"
#include "tests/fuzz/steps/primitives.h"
#include "tests/fuzz/steps/tactics.h"

namespace lanewise::fuzz {
namespace {

void step_within_a_block(const Tensor& tensor, Session& session, Random& random) {
  Primitives steps(session, random);
  const Loop outer =
      steps.split(session.schedule().loops(tensor)[0], {random.one_of<int64_t>({1, 1, 3}), infer})[0];
  steps.bind(outer, block_x);
  for (int tries = 0; tries < 3; ++tries) steps.cache_write(tensor, outer);
  for (const Loop& loop : session.schedule().loops(tensor)) {
    if (loop == outer || random.percent(25)) continue;
    const Loop part = random.one_of(steps.split(loop));
    random.percent(80) ? steps.bind(part, random.one_of({thread_x, thread_y, thread_z})) : steps.unroll(part);
  }
}

}  // namespace

void draw_program_steps(Session& session, Random& random) {
  if (random.percent(40))
    Primitives(session, random).reverse_compute_inline(session.schedule().stages().back());
  for (const Tensor& tensor : session.schedule().stages()) {
    const auto& definition = tensor.buffer()->definition;
    if (!definition || random.percent(40)) continue;
    if (!definition->selves.empty()) step_within_a_block(tensor, session, random);
    if (!definition->repetition) continue;
    session.attempt("unroll_steps", {tensor}, {},
                    [count = random.between(2, 4)](Schedule& s, const Tensors& t, const Loops&) {
                      s.unroll_steps(t[0], count);
                      return std::nullopt;
                    });
  }
  if (random.percent(75)) draw_steps(session, random);
}

}  // namespace lanewise::fuzz
